"""The store directory: reading, indexing, retention and erasure."""
