"""The part that runs inside the recorded program."""
