"""The playground: server-rendered pages over the reports."""

from everycall.web.app import LoopbackGuard, create_app

__all__ = ["LoopbackGuard", "create_app"]
