"""The way of a study, the Prefect flows that run it, and the public functions."""
