"""A user's own program as a source, and the loopback proxy through which it calls its models."""
