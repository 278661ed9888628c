"""Typed results, and the one place that words them."""
