"""Child processes: servers, and users' own code."""
