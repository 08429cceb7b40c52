"""Read the settings: `[tool.everycall]` in pyproject.toml, then `EVERYCALL_<NAME>`, then `start()` or flags."""

from __future__ import annotations

import os

from everycall.errors import EverycallError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

PREFIX = "EVERYCALL_"
# Set by `everycall run`, so that a child process keeps the project whatever its working directory.
ROOT_VARIABLE = "_EVERYCALL_ROOT"
# Kubernetes sets these in every pod that can see a service named everycall.
SERVICE_LINKS = ("EVERYCALL_PORT", "EVERYCALL_SERVICE_HOST", "EVERYCALL_SERVICE_PORT")
SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
# Any accepted duration in nanoseconds, and any accepted size, fits 64 bits.
LONGEST, LARGEST = 100 * 365 * 86400, 2**62
SWITCH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class SettingsError(EverycallError):
    """A setting is misspelt or ill-typed, or its file cannot be read."""


# Each parser takes a value from TOML, the environment or Python, and raises ValueError saying what it expected.


def _quantity(value: object, units: Mapping[str, float], least: float, most: float, expected: str) -> float:
    text = str(value).strip().lower()
    number = text.rstrip("abcdefghijklmnopqrstuvwxyz")
    try:
        amount = float(number) * units[text[len(number) :]]
    except (KeyError, ValueError):
        raise ValueError(expected) from None
    if not least <= amount <= most:
        raise ValueError(expected)
    return amount


def duration(value: object) -> float:
    return _quantity(value, SECONDS, 0, LONGEST, "seconds, or a duration such as 500ms, 30s, 10m, 12h or 7d")


def size(value: object) -> int:
    return int(_quantity(value, BYTES, 1, LARGEST, "bytes above 0, or a size such as 64KiB, 8MiB or 2GiB"))


def ratio(value: object) -> float:
    return _quantity(value, {"": 1}, 0, 1, "a number from 0 to 1")


def count(value: object) -> int:
    if not str(value).strip().isdecimal() or int(str(value)) > LARGEST:
        raise ValueError("a whole number, 0 or more")
    return int(str(value))


def switch(value: object) -> bool:
    if (state := SWITCH.get(str(value).strip().lower())) is None:
        raise ValueError("true or false")
    return state


def level(value: object) -> str:
    if (name := str(value).strip().lower()) not in ("secrets", "pii", "strict"):
        raise ValueError("secrets, pii or strict")
    return name


def reaction(value: object) -> str:
    if (name := str(value).strip().lower()) not in ("continue", "fail", "abort"):
        raise ValueError("continue, fail or abort")
    return name


def address(value: object) -> str:
    scheme, _, rest = (text := str(value).strip().rstrip("/")).partition("://")
    if scheme not in ("http", "https") or not rest or any(mark in rest for mark in "@?# "):
        raise ValueError("an address such as https://everycall.example.com, with no password in it")
    return text


def secret(value: object) -> str:
    if not isinstance(value, str) or not (text := value.strip()).isascii() or not text.isprintable():
        raise ValueError("one line of ASCII text")
    return text


def label(value: object) -> str:
    # A float is refused because version 1.10 would read as 1.1.
    if type(value) is not int and not isinstance(value, str):
        raise ValueError("text in quotes")
    return str(value).strip()


def folder(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not (path := os.fsdecode(value)).strip() or "\0" in path:
        raise ValueError("a folder's path")
    return os.path.expanduser(path)


def names(value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of names, or names separated by commas")
    return tuple(item.strip() for item in items if item.strip())


def modules(value: object) -> tuple[str, ...]:
    found = tuple(name.removesuffix(".*") for name in names(value))
    if any(name.endswith(".py") or not all(f"_{part}".isidentifier() for part in name.split(".")) for name in found):
        raise ValueError("module names as `import` takes them, such as my_app.agents")
    return found


def durations(value: object) -> dict[str, float]:
    try:
        pairs = value.items() if isinstance(value, dict) else [item.rsplit("=", 1) for item in names(value)]
        return {label(name): duration(limit) for name, limit in pairs}
    except ValueError:
        raise ValueError('a duration for each tenant, such as { acme = "7d" } or acme=7d,globex=30d') from None


LISTS = (names, modules, durations)
OF_SERVER = ("database_url", "storage_url", "clickhouse_url")
# name: (parser, default, meaning)
DEFINITIONS: dict[str, tuple[Callable[[object], object], object, str]] = {
    "store": (folder, ".everycall", "the folder that holds the record"),
    "include": (modules, (), "modules to count as project code"),
    "exclude": (modules, (), "modules to leave out of project code"),
    "slow_call": (duration, "30s", "keep a call that takes longer than this"),
    "tape_size": (size, "16MiB", "memory for the ring of recent events"),
    "dump_interval": (duration, "5s", "the least time between two dumps by one trigger"),
    "dumps_per_hour": (count, 16, "the most dumps in an hour by one trigger"),
    "raw": (switch, False, "write every event"),
    "outcomes": (
        names,
        ("resolved", "unresolved", "escalated", "refused", "low_confidence"),
        "the names that outcome() accepts",
    ),
    "control_flow": (
        names,
        ("langgraph.errors.GraphBubbleUp", "celery.exceptions.Retry", "builtins.Skipped"),
        "exceptions that, like their subclasses, end a call as cancelled",
    ),
    "ignore_routes": (
        names,
        ("/health", "/healthz", "/readyz", "/livez", "/metrics"),
        "routes whose requests are counted in the main run",
    ),
    "capture_values": (switch, True, "keep arguments, results and errors"),
    "redact": (level, "secrets", "what to remove from content: secrets, pii or strict"),
    "redact_fields": (names, (), "more field names whose values are removed"),
    "inert_fields": (names, (), "field names that strict redaction keeps"),
    "max_value_size": (size, "8MiB", "cut a value that is larger than this"),
    "max_store_size": (size, "2GiB", "the store's size budget"),
    "keep_content": (duration, None, "how long values are kept"),
    "keep_structure": (duration, None, "how long runs and counts are kept"),
    "keep_success_ratio": (ratio, 1.0, "the share of ordinary successful runs that keep their content"),
    "feedback_window": (duration, "3d", "how long every run keeps its content before thinning"),
    "keep_content_by_tenant": (durations, {}, "keep_content for single tenants"),
    "upload_url": (address, None, "the server that sealed files are uploaded to"),
    "token": (secret, None, "the token for uploads, and for --from URL"),
    "on_full": (reaction, "continue", "what follows when files that are not uploaded yet fill the budget"),
    "database_url": (secret, None, "a server's PostgreSQL"),
    "storage_url": (secret, None, "a server's S3 bucket"),
    "clickhouse_url": (secret, None, "a server's ClickHouse"),
    "service": (label, None, "a name for this service"),
    "outcome_version": (label, None, "a version for the meaning of outcomes"),
}


class Settings:
    """The settings in force, read-only. Durations are seconds, sizes are bytes and paths are absolute."""

    root: str
    store: str
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    slow_call: float
    tape_size: int
    dump_interval: float
    dumps_per_hour: int
    raw: bool
    outcomes: tuple[str, ...]
    control_flow: tuple[str, ...]
    ignore_routes: tuple[str, ...]
    capture_values: bool
    redact: str
    redact_fields: tuple[str, ...]
    inert_fields: tuple[str, ...]
    max_value_size: int
    max_store_size: int
    keep_content: float | None
    keep_structure: float | None
    keep_success_ratio: float
    feedback_window: float
    keep_content_by_tenant: dict[str, float]
    upload_url: str | None
    token: str | None
    on_full: str
    database_url: str | None
    storage_url: str | None
    clickhouse_url: str | None
    service: str | None
    outcome_version: str | None

    def __init__(self, values: Mapping[str, object]) -> None:
        self.__dict__.update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Settings are read-only. Pass them to everycall.start().")


def defaults() -> dict[str, object]:
    return {name: None if default is None else parse(default) for name, (parse, default, _) in DEFINITIONS.items()}


def load(**overrides: object) -> Settings:
    """The settings of the project around the working directory. An override of None is not given."""
    try:
        root = os.environ.get(ROOT_VARIABLE) or find_root(os.getcwd())
    except FileNotFoundError:
        raise SettingsError("The working directory has been deleted. Change to the project's folder.") from None
    values = defaults()
    file = os.path.join(root, "pyproject.toml")
    for name, value in _file_settings(file).items():
        values[name] = parse_setting(name, value, f"{name} in [tool.everycall] of {file}")
    values["store"] = os.path.join(root, str(values["store"]))
    for name, value in _environment_settings():
        values[name] = parse_setting(name, value, f"{variable(name)} in the environment", variable)
    for name, value in overrides.items():
        if value is not None or name not in DEFINITIONS:
            values[name] = parse_setting(name, value, f"{name} in everycall.start()")
    store = os.path.abspath(str(values["store"]))
    if values["upload_url"] and not _can_write(store):
        store = _temporary_store(store)
    return Settings(values | {"root": root, "store": store})


def _can_write(folder: str) -> bool:
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def _temporary_store(wanted: str) -> str:
    """Where uploads wait when the project's folder is read-only: the same private folder for all of its processes."""
    from zlib import crc32

    name = f"everycall-{os.geteuid()}-{crc32(os.fsencode(wanted)):08x}"
    store = os.path.join(os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), name)
    try:
        os.makedirs(store, 0o700, exist_ok=True)
        status = os.lstat(store)
    except OSError:
        return wanted
    # Another user may have made it first.
    return store if status.st_uid == os.geteuid() and not status.st_mode & 0o077 else wanted


def parse_setting(name: str, value: object, source: str, spell: Callable[[str], str] = str) -> object:
    """Check one setting. `source` says where it was given, and `spell` how names are written there."""
    if name not in DEFINITIONS:
        raise SettingsError(f"{source} is not a setting. {suggest(name, DEFINITIONS, spell)}")
    try:
        return DEFINITIONS[name][0](value)
    except ValueError as expected:
        shown = "not valid" if DEFINITIONS[name][0] in (secret, address) else repr(value)
        raise SettingsError(f"{source} is {shown}. Give {expected}.") from None


def suggest(name: str, known: Iterable[str], spell: Callable[[str], str]) -> str:
    from difflib import get_close_matches

    if nearest := get_close_matches(name.lower(), known, 1):
        return f"Did you mean {spell(nearest[0])}?"
    return f"Remove it, or use one of {', '.join(map(spell, known))}."


def variable(name: str) -> str:
    return PREFIX + name.upper()


def find_root(start: str) -> str:
    """The nearest folder at or above `start`, short of `/`, that has pyproject.toml or .git, or else `start`."""
    here = start
    while (parent := os.path.dirname(here)) != here:
        if os.path.exists(f"{here}/pyproject.toml") or os.path.exists(f"{here}/.git"):
            return here
        here = parent
    return start


def _environment_settings() -> Iterator[tuple[str, str]]:
    for key in os.environ:
        if key.startswith(PREFIX) and not key.startswith(SERVICE_LINKS):
            name, value = key.removeprefix(PREFIX).lower(), os.environ[key]
            # Compose files pass an unset variable as empty, which has a meaning only for a list.
            if value.strip() or name not in DEFINITIONS or DEFINITIONS[name][0] in LISTS:
                yield name, value


def _file_settings(file: str) -> dict[str, object]:
    try:
        with open(file, "rb") as stream:
            data = stream.read()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise SettingsError(f"Cannot read {file}: {error.strerror}. Make it readable.") from None
    if not _may_configure(data):
        return {}
    import tomllib

    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}. Correct that line.") from None
    for prefix, parent in [("", document), *((f"{key}.", value) for key, value in document.items())]:
        for key, table in parent.items() if isinstance(parent, dict) else ():
            if key.lower() == "everycall" and isinstance(table, dict) and prefix + key != "tool.everycall":
                raise SettingsError(f"[{prefix}{key}] in {file} is not read. Did you mean [tool.everycall]?")
    tools = document.get("tool")
    table = tools.get("everycall", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise SettingsError(f"tool.everycall in {file} is not a table. Put the settings under [tool.everycall].")
    return table


def _may_configure(data: bytes) -> bool:
    """Whether everycall may be a key, and not just a dependency. It spares most programs 15 ms of importing tomllib."""
    # Dropping NULs and byte order marks lets a UTF-16 file reach its error, where it would otherwise be ignored.
    lines = data.lower().translate(None, b"\0\xef\xbb\xbf\xfe\xff \t\"'").replace(b"==", b" ").splitlines()
    return any(
        b"everycall" in line and (line.startswith(b"[") or b"everycall." in line or b"everycall=" in line)
        for line in lines
    )
