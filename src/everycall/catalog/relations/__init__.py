"""The declarations of the relations, one module for each group."""
