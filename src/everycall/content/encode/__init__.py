"""The steps of `encoder`: read tokens, write canonical text, and share what repeats."""
