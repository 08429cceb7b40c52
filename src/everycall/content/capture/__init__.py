"""How `capture` opens the objects that are not builtins."""
