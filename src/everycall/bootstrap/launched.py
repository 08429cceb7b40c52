"""Start recording in a process that `everycall run` started, or in one of its children."""

import os
import sys

from everycall.bootstrap.shadowing import with_standard_modules


def start(announce: bool) -> None:
    def start_recorder() -> None:
        from everycall.startup import start_launched

        start_launched(announce)

    # A recorded script may call the everycall command, which is no part of the program.
    if os.path.basename(sys.argv[0]) != "everycall" and sys.orig_argv[1:3] != ["-m", "everycall"]:
        with_standard_modules(start_recorder)
