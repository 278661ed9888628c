"""The public functions. Each gives what its command prints with `--json`."""
