"""Saying, once for each store, that an image built from the project would contain it."""

import fnmatch
import os

from everycall.errors import warn
from everycall.evidence import layout


def warn_if_copied(root: str, store: str) -> None:
    place = os.path.relpath(store, root)
    if place.partition("/")[0] in (".", ".."):
        return
    try:
        for name in sorted(filter(_is_dockerfile, os.listdir(root))):
            # The first of these that exists counts. Podman reads `.containerignore`, and Docker does not.
            lists = [f"{name}.dockerignore", *[".containerignore"] * ("containerfile" in name.lower()), ".dockerignore"]
            ignore = next((each for each in lists if os.path.exists(f"{root}/{each}")), lists[-1])
            if _copies(_lines(f"{root}/{name}"), place) and not _ignores(_lines(f"{root}/{ignore}"), place):
                os.close(layout.private(f"{store}/{layout.DOCKER_NOTICE}", os.O_CREAT | os.O_EXCL))
                warn(
                    "docker",
                    f"{name!r} would copy the store, with all that was recorded, into an image. "
                    f"Add this line to {ignore!r}: {place}",
                )
    except OSError:
        pass  # It has been said, or the files cannot be read.


def _is_dockerfile(name: str) -> bool:
    parts = name.lower().replace("-", ".").replace("_", ".").split(".")
    return not {"dockerfile", "containerfile"}.isdisjoint(parts) and parts[-1] != "dockerignore"


def _lines(file: str) -> list[str]:
    text = layout.read(file).decode(errors="replace").removeprefix("\ufeff") if os.path.isfile(file) else ""
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    return "\n".join(lines).replace("\\\n", " ").splitlines()


def _copies(instructions: list[str], place: str) -> bool:
    for instruction in instructions:
        verb, *words = instruction.translate(str.maketrans('[],"', "    ")).split() or [""]
        if verb.upper() in ("COPY", "ADD") and not any(word.startswith("--from") for word in words):
            left_out = [word.removeprefix("--exclude=") for word in words if word.startswith("--exclude=")]
            if any(_covers(source, place) for source in words[:-1]) and not _ignores(left_out, place):
                return True
    return False


def _ignores(patterns: list[str], place: str) -> bool:
    """The last pattern that matches decides."""
    matches = [each for each in patterns if _covers(each.removeprefix("!"), place)]
    return bool(matches) and not matches[-1].startswith("!")


def _covers(pattern: str, place: str) -> bool:
    """Whether the pattern names the store's contents, the store, or a folder above it."""

    def match(wanted: list[str], names: list[str]) -> bool:
        if not wanted or not names:
            return not "".join(wanted).strip("*")
        if wanted[0] == "**":
            return match(wanted[1:], names) or match(wanted, names[1:])
        return fnmatch.fnmatchcase(names[0], wanted[0]) and match(wanted[1:], names[1:])

    return match([part for part in pattern.split("/") if part not in ("", ".")], place.split("/"))
