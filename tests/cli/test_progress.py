import os
import pty
import select
import subprocess
import sys

NESTED = """
from everycall import progress

progress.AFTER_SECONDS = 0.01
with progress.Progress("Outer"):
    with progress.Progress("[red]Inner") as inner:
        inner.share = 0.5
        input()
    input()
"""


def test_nested_work_takes_turns_on_one_line():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    seen = b""
    with subprocess.Popen(
        [sys.executable, "-c", NESTED], stdin=subprocess.PIPE, stderr=terminal, env=environment
    ) as job:
        for awaited in (b"[red]Inner: 50%", b"Outer: 0%"):
            start = len(seen)
            while awaited not in seen[start:]:
                assert select.select([screen], [], [], 60)[0], seen
                seen += os.read(screen, 4096)
            os.write(job.stdin.fileno(), b"\n")
    os.close(screen)
    os.close(terminal)
    assert job.returncode == 0
    assert not any(b"Inner" in drawn and b"Outer" in drawn for drawn in seen.split(b"\x1b[2K"))
    assert seen.rfind(b"\x1b[?25h") > seen.rfind(b"\x1b[?25l")  # the cursor is never left hidden
