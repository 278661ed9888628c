"""Reading and writing files, tables and settings."""
