"""Writes the pages under docs/generated from the code. Run it with `make references`."""
