"""The writer: the thread that turns what changed into facts and files."""
