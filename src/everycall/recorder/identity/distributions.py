"""Read what installers leave beside packages: versions, owned files, and the local folder that one came from."""

from __future__ import annotations

import json
import os

from everycall.recorder.identity import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

LOCAL_INSTALLERS = (b"pip", b"uv")
# A conda package is built by pip from a local folder, and some keep pip as their installer.
CONDA_BUILD_FOLDERS = ("/feedstock_root/", "/conda-bld/", "/croot/", "/rattler-build")


def versions(folders: Iterable[str]) -> dict[str, str]:
    """Each installed package's version. The first folder that has a package wins, as it does on import."""
    found: dict[str, str] = {}
    for folder in folders:
        for entry in sorted(files.names_in(folder)):
            stem, _, suffix = entry.rpartition(".")
            if suffix in ("dist-info", "egg-info") and "-" in stem:
                name, version, *_ = stem.split("-")
                found.setdefault(name.lower().replace("_", "-").replace(".", "-"), version)
    return dict(sorted(found.items()))


def metadata_folders(folder: str, entries: Iterable[str]) -> list[str]:
    return sorted(f"{folder}/{entry}" for entry in entries if entry.endswith(".dist-info"))


def owned_files(metadata: list[str]) -> list[str]:
    """The files of these packages, relative to the folder that they are installed in."""
    records = files.read_files([f"{folder}/RECORD" for folder in metadata])
    lines = (line for record, _ in records for line in os.fsdecode(record or b"").splitlines())
    return [line.rsplit(",", 2)[0].strip('"') for line in lines]


def local_installs(folder: str) -> tuple[list[str], list[str]]:
    """What pip or uv installed here from a local folder: the copied files, and editable packages' source folders."""
    copied, editable = [], []
    candidates = [found for found in metadata_folders(folder, files.names_in(folder)) if not _is_everycall(found)]
    origins = files.read_files([f"{metadata}/direct_url.json" for metadata in candidates])
    for metadata, (origin, _) in zip(candidates, origins, strict=True):
        if not origin or b'"dir_info"' not in origin:
            continue
        [(installer, _)] = files.read_files([f"{metadata}/INSTALLER"])
        if (installer or b"").strip() not in LOCAL_INSTALLERS:
            continue
        source, is_editable = _read_origin(origin)
        if is_editable:
            editable.append(os.path.realpath(source))
        elif source and not any(marker in source for marker in CONDA_BUILD_FOLDERS):
            copied.append(metadata)
    return [path for path in owned_files(copied) if not path.startswith("..")], editable


def _is_everycall(metadata: str) -> bool:
    return os.path.basename(metadata).startswith(("everycall-", "everycall_recorder-"))


def _read_origin(origin: bytes) -> tuple[str, bool]:
    from urllib.parse import unquote  # only at start, and only for a local install

    try:
        document = json.loads(origin)
        folder = unquote(document["url"].removeprefix("file://"))
        return folder, bool(document["dir_info"].get("editable"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return "", False
