"""See model requests in the HTTP clients that carry them. No object is wrapped or changed."""
