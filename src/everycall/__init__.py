"""An always-on recorder for Python LLM and agent programs."""

__version__ = "0.1.0"
