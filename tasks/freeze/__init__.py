"""Freezing a design, noticing changes to it, and correcting a finished run."""
