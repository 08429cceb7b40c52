"""Which code is the project's, and which revision of it is running."""
