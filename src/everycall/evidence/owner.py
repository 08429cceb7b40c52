"""A store belongs to one user. Root changes it as that user, so it neither locks them out nor follows their links."""

import os
import stat

from everycall.evidence import layout
from everycall.evidence.native import regain_file_access, set_thread_file_user, thread_file_user

# How the store's files begin: evidence, .gitignore, and locks. The signal file holds only signals.
_BEGINNINGS = (b"ecal", b"*\n", b"")


def other_user(directory: str) -> tuple[int, int] | None:
    """If this is root and the store is not root's, its user and group. A new store is for its folder's owner."""
    if os.geteuid() != 0:
        return None
    while True:
        try:
            status = os.lstat(directory)
            if stat.S_ISLNK(status.st_mode) and status.st_uid == 0:
                status = os.stat(directory)
        except (FileNotFoundError, NotADirectoryError):
            directory = os.path.dirname(os.path.abspath(directory))
        else:
            return (status.st_uid, status.st_gid) if status.st_uid else None


class Acting:
    """Within `with`, this thread of a root process has the file access of the store's owner. Others are unchanged."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._as_root = os.geteuid() == 0 and thread_file_user() == 0
        self._owner: tuple[int, int] | None = None

    def __enter__(self) -> None:
        if self._as_root:
            self._owner = other_user(self._directory)
        if self._owner is not None:
            set_thread_file_user(self._owner[0], self._owner[1])
            if _is_closed_off(self._directory, self._owner[0]):
                regain_file_access()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if not self._as_root:
            return
        acted_as = thread_file_user()
        if self._owner is not None:
            set_thread_file_user(os.geteuid(), os.getegid())
        # Root has left files if the store was given away meanwhile, if the system cannot switch, or in the past.
        owner = other_user(self._directory)
        if owner is not None and (owner[0] != acted_as or isinstance(error, PermissionError)):
            give(self._directory, owner, (0, acted_as))


def _is_closed_off(directory: str, user: int) -> bool:
    """Whether another's folder keeps the user from the store, as /root does from a volume that is mounted there."""
    try:
        os.lstat(directory)
    except PermissionError:
        while not os.path.lexists(directory):
            directory = os.path.dirname(directory)
        return os.lstat(directory).st_uid != user
    except OSError:
        pass
    return False


def give(directory: str, owner: tuple[int, int], former_users: tuple[int, ...]) -> None:
    """Make what `former_users` have in the store the owner's. Links, and what is not the store's own, are left."""
    links: dict[int, int] = {}
    try:
        if os.lstat(directory).st_uid == 0:  # Only root's own link is followed.
            directory = os.path.realpath(directory)
        for folder, folders, files, descriptor in os.fwalk(directory):
            if folder == directory:
                if not layout.TOP_LEVEL.issuperset(name.removesuffix(".partial") for name in folders + files):
                    return
                if layout.TALLY in files:  # It has no beginning to be known by, and upkeep measures again.
                    os.unlink(layout.TALLY, dir_fd=descriptor)
            if os.fstat(descriptor).st_uid in former_users:
                os.fchown(descriptor, *owner)
            for name in files:
                _give_file(name, descriptor, owner, former_users, links)
    except OSError:
        pass  # Whoever then cannot write says so.


def _give_file(
    name: str, folder: int, owner: tuple[int, int], former_users: tuple[int, ...], links: dict[int, int]
) -> None:
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError:
        return
    try:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_uid in former_users and status.st_uid != owner[0]:
            # The outbox holds second names. A file that has one outside the store is not ours.
            links[status.st_ino] = links.get(status.st_ino, 0) + 1
            beginning = os.read(descriptor, 4).strip(b"de" if name == layout.SIGNALS else b"")
            if links[status.st_ino] >= status.st_nlink and beginning in _BEGINNINGS:
                os.fchown(descriptor, *owner)
    finally:
        os.close(descriptor)
