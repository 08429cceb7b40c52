"""The playground: server-rendered pages over the SQL layer."""

from everycall.web.app import create_app
from everycall.web.guard import LoopbackGuard

__all__ = ["LoopbackGuard", "create_app"]
