"""Build a copy of the tree above under this folder's name. Its sdist is then an ordinary setuptools project."""

import contextlib
import shutil
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import Requirement
from setuptools import build_meta

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return _pyproject()["build-system"]["requires"]


get_requires_for_build_sdist = get_requires_for_build_wheel


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    return _in_copy(build_meta.build_wheel, Path(wheel_directory).resolve(), config_settings)


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    return _in_copy(build_meta.build_sdist, Path(sdist_directory).resolve(), config_settings)


def _in_copy(build: Callable[..., str], output: Path, config_settings: Any) -> str:
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy):
        shutil.copytree(ROOT / "src", "src", ignore=shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__"))
        for path in ROOT.iterdir():
            if path.is_file():
                shutil.copy(path, copy)
        Path("pyproject.toml").write_bytes(tomli_w.dumps(_pyproject()).encode())
        return build(str(output), config_settings)


def _pyproject() -> dict[str, Any]:
    full, own = (tomllib.loads((folder / "pyproject.toml").read_text("utf-8")) for folder in (ROOT, HERE))
    project, kept = full["project"], own["tool"]["backend"]["keep-dependencies"]
    requirements = {Requirement(line).name: line for line in project["dependencies"]}
    project.update(own["project"], dynamic=project["dynamic"], dependencies=[requirements[name] for name in kept])
    del project["optional-dependencies"]
    return full
