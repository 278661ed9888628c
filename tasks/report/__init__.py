"""What people read: the report, its Markdown twin, and exported tables."""
