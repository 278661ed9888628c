"""The verifier, which recomputes a run from its stored bytes."""
