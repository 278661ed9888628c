"""Sends the calls of seats with `batch = true` through their providers' batch APIs."""
