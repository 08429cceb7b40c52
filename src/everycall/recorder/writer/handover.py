"""Give the store to the user that a root process is about to become, as a server's worker does."""

import os
import pwd
import sys

from everycall.evidence import layout, owner
from everycall.recorder.core import spawns


class Handover:
    def __init__(self, store: str) -> None:
        self._store = store
        self._givers = {0}
        if os.geteuid() == 0:
            if not os.path.lexists(store):  # It is about to be made for its folder's owner.
                self._givers.add((owner.other_user(store) or (0, 0))[0])
            # `seteuid` alone acts for a user for a while, which is no reason to show them all that was recorded.
            for name in ("setuid", "setreuid", "setresuid"):
                spawns.before_system_call(name, self._before_switch)

    def before_fork(self) -> None:
        """With `master-as-root`, uWSGI's workers change user in C, where no hook sees it."""
        options = getattr(sys.modules.get("uwsgi"), "opt", {})
        if "master-as-root" in options and isinstance(user := options.get("uid"), bytes):
            user = user.partition(b":")[0]
            self._give(int(user) if user.isdigit() else pwd.getpwnam(user.decode()).pw_uid)

    def _before_switch(self, user: object) -> None:
        frame = sys._getframe().f_back
        while frame is not None:
            # A `preexec_fn` chooses the user for a command, often to keep it away from such things as the store.
            if frame.f_code.co_qualname == "Popen._execute_child":
                return
            frame = frame.f_back
        if type(user) is int and 0 < user < 2**32 - 1:
            self._give(user)

    def _give(self, user: int) -> None:
        if os.geteuid() != 0:
            return
        try:
            with owner.Acting(self._store):
                layout.create(self._store)
            former, _ = owner.other_user(self._store) or (0, 0)
        except OSError:
            return  # The writer meets the same trouble, and reports it.
        if former in (user, *self._givers):  # A store that is a third user's stays theirs.
            owner.give(self._store, (user, os.getegid()), (0, former))
