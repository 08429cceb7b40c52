"""The programs that some tests need and pip cannot install. Without one, its tests skip; with CI set, they fail."""

import glob
import os
import shutil

import pytest

INSTALL = {
    "chromium": "apt install chromium",
    "git": "apt install git",
    "initdb": "apt install postgresql",
    "minio": "micromamba install --channel conda-forge minio-server",
    "redis-server": "apt install redis-server",
}
# Debian keeps PostgreSQL's server programs off PATH.
OTHER_FOLDERS = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)


def need(*programs):
    """The path of the first, once all are found."""
    path = os.pathsep.join([*os.get_exec_path(), *OTHER_FOLDERS])
    if missing := [_remedy(program) for program in programs if not shutil.which(program, path=path)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("; ".join(missing))
    return shutil.which(programs[0], path=path)


def _remedy(program):
    return f"{program} is not on PATH: {INSTALL[program]}"


def what_to_install(skipped):
    """Read from the reports, which are all that comes back from pytest-xdist's workers."""
    for remedy in map(_remedy, INSTALL):
        if count := sum(remedy in str(report.longrepr) for report in skipped):
            yield f"{count} skipped because {remedy}"
