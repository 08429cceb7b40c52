"""The store directory. `maintenance` imports `reading`, and never the reverse."""
