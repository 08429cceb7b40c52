"""An object or a body to stored nodes: captured on the program's thread, then redacted and encoded on the writer's."""
