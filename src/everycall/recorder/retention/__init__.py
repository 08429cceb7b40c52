"""Which single calls are kept, with which values, and when the tape is saved."""
