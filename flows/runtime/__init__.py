"""Prefect's plumbing: the server, the thread that drives a flow, final states and artifacts."""
