"""The reusable steps. They are plain Python, and `flows/tasks.py` makes Prefect tasks of them."""
