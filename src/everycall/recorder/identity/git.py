"""Read the checked-out commit from git's own files, with no subprocess."""

import os

from everycall.recorder.identity import files


def current_commit(folder: str) -> str | None:
    """The commit of the repository, worktree or submodule at or above a folder."""
    repository = _git_folder(folder)
    if repository is None:
        return None
    head, common = _texts(f"{repository}/HEAD", f"{repository}/commondir")
    if head.startswith("ref: "):
        ref, shared = head.removeprefix("ref: "), os.path.join(repository, common)
        loose, packed = _texts(f"{shared}/{ref}", f"{shared}/packed-refs")
        head = loose or next((line.split()[0] for line in packed.splitlines() if line.endswith(f" {ref}")), "")
    return head if len(head) in (40, 64) and not head.strip("0123456789abcdef") else None


def _git_folder(folder: str) -> str | None:
    parts = folder.split(os.sep)
    parents = [os.sep.join(parts[:length]) for length in range(len(parts), 0, -1)]
    texts = _texts(*(f"{parent}/{name}" for parent in parents for name in (".git/HEAD", ".git")))
    for parent, head, link in zip(parents, texts[::2], texts[1::2], strict=True):
        if head:
            return f"{parent}/.git"
        if link.startswith("gitdir: "):
            return os.path.join(parent, link.removeprefix("gitdir: "))
    return None


def _texts(*paths: str) -> list[str]:
    return [os.fsdecode(content or b"").strip("\0 \r\n") for content, _ in files.read(paths)]
