"""A study's folder, and what concerns the whole of it."""
