"""Sends the calls that wait for a batch seat together, and stores their replies."""
