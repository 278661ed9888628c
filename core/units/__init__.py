"""The values that pass between adapters, dispatch and analysis."""
