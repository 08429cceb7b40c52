"""What the recorder needs of CPython and the operating system."""
