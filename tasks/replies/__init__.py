"""Replies that come from a table: reading it, freezing it, and the sheet that people fill in."""
