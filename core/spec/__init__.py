"""The study file as it is typed, and its errors."""
