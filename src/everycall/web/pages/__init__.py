"""A page is a function from a `PageRequest` to a response."""
