"""The query pipeline: check, rewrite, load values, execute, report the outcome."""
