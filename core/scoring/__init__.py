"""Scorers, judges, and the readers that find the answer in a reply."""
