"""Keep reloaders that watch every file from taking the store's writes for edits, and restarting for ever."""

from __future__ import annotations

import os
import sys

from everycall.errors import warn
from everycall.recorder.hooks import Recording, argument, replace_argument, watch
from everycall.settings import ROOT_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


def install(recording: Recording) -> None:
    store = recording.settings.store

    def is_ours(path: str) -> bool:
        return f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(store)}/")

    def watchfiles_reports(frame: FrameType, _: object) -> None:
        changes = argument(frame, "raw_changes")
        replace_argument(frame, "raw_changes", {change for change in changes if not is_ours(change[1])})

    def watchmedo_reacts(frame: FrameType, _: object) -> None:
        # A trick takes no notice of a file being opened.
        opened = getattr(sys.modules["watchdog.events"], "FileOpenedEvent", None)
        if opened and is_ours(path := os.fsdecode(argument(frame, "event").src_path)):
            replace_argument(frame, "event", opened(path))

    watch("/watchfiles/main.py", "_prep_changes", started=watchfiles_reports)
    for trick in ("AutoRestartTrick", "ShellCommandTrick"):
        watch("/watchdog/tricks/__init__.py", f"{trick}.on_any_event", started=watchmedo_reacts)


def would_restart_for_ever(store: str) -> bool:
    """A reloader that runs outside the recording is out of reach, so the program can only go unrecorded. Says so."""
    options = " ".join([*sys.argv, *(name.lower().replace("_", "-") for name in os.environ if "GRANIAN_" in name)])
    if f"{store}/" in os.environ.get("WATCHFILES_CHANGES", ""):
        remedy = f"--ignore-paths {store}"
    elif (
        "granian" in sys.modules
        and "--reload" in sys.argv
        and ROOT_VARIABLE not in os.environ
        and store.startswith(f"{os.getcwd()}/")
        and not ("reload-ignore-" in options.replace("reload-ignore-worker", "") or "reload-paths" in options)
    ):
        remedy = f"--reload-ignore-dirs {os.path.basename(store)}"
    else:
        return False
    warn(
        "reloader",
        f"not recording: the reloader would restart the program whenever the store changes. Give it {remedy}, "
        "or start the reloader itself with `everycall run`.",
    )
    return True
