"""What writers and readers share: the fact types, the value encoding and the file format."""
