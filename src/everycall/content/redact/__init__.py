"""Find secrets and personal data, by the name of their field and by their shape."""
