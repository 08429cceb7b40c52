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
    if f"{store}/" in os.environ.get("WATCHFILES_CHANGES", ""):
        remedy = f"--ignore-paths {store}"
    elif "granian" in sys.modules and "--reload" in sys.argv and _granian_watches(store):
        remedy = f"--reload-ignore-dirs {os.path.basename(store)}"
    else:
        return False
    warn(
        "reloader",
        f"not recording: the reloader would restart the program whenever the store changes. Give it {remedy}, "
        "or start the reloader itself with `everycall run`.",
    )
    return True


def _granian_watches(store: str) -> bool:
    words = [word for each in sys.argv for word in each.split("=", 1)]

    def given(option: str) -> list[str]:
        flagged = [words[place + 1] for place, word in enumerate(words[:-1]) if word == f"--reload-{option}"]
        return flagged or os.environ.get(f"GRANIAN_RELOAD_{option.upper().replace('-', '_')}", "").split()

    def holds_store(paths: list[str]) -> bool:
        return any(f"{os.path.realpath(store)}/".startswith(f"{os.path.realpath(path)}/") for path in paths)

    # What a pattern leaves out is not known, and then the program is recorded.
    ignored = holds_store(given("ignore-paths")) or set(store.split("/")).intersection(given("ignore-dirs"))
    is_outside = ROOT_VARIABLE not in os.environ
    return is_outside and holds_store(given("paths") or ["."]) and not (ignored or given("ignore-patterns"))
