"""The parts of the spool."""
