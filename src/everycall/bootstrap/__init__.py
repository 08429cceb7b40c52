"""How recording starts inside a program. `path/` goes on PYTHONPATH, so it holds nothing but sitecustomize."""
