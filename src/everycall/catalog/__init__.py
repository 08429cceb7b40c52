"""Every SQL relation, declared once, and how facts become its rows."""
