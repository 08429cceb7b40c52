"""Counting: the `sys.monitoring` callbacks, the live calls, the trees that they are counted in, and the tape."""
