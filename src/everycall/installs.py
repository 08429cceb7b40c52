"""What to install, for work that this install leaves out."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from everycall.errors import EverycallError
from everycall.version import VERSION


class InstallError(EverycallError, ImportError):
    pass


def is_recorder_only() -> bool:
    """Both distributions hold every module. The program's own DuckDB does not count, as it may be of any version."""
    folder = os.path.dirname(os.path.dirname(__file__))
    full = os.path.isdir(f"{folder}/everycall-{VERSION}.dist-info")
    recorder = os.path.isdir(f"{folder}/everycall_recorder-{VERSION}.dist-info")
    return (recorder and not full) or not find_spec("duckdb")


def require_full(work: str) -> None:
    if is_recorder_only():
        raise InstallError(
            f"{work} needs the full `everycall` distribution. `everycall-recorder` only records, uploads and takes "
            "feedback on whole run ids.\n"
            "With SOURCE as a clone of everycall or git+URL, read the same store from another environment:\n"
            "  uvx --from SOURCE everycall ...\n"
            "  pipx run --spec SOURCE everycall ...\n"
            "Or change this one:\n"
            "  pip uninstall everycall-recorder && pip install SOURCE"
        )


def optional_library(name: str, work: str) -> ModuleType:
    if not find_spec(name):
        raise InstallError(f"{work} needs {name}, which everycall does not install. Run: pip install {name}")
    return import_module(name)
