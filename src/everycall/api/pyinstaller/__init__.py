"""Where PyInstaller finds everycall's hook."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
