"""Apply the store's limits now, merge small files, and keep each value once.

Recording processes hold the budget and the ages by themselves. This adds deduplication across processes, and
finishes whatever a crash left undone. It is safe beside running programs and queries.

The store remembers each limit that it is given, here or in a program's settings, until it is given another.

examples:
  everycall gc --show-limits
  everycall gc --max-store-size 50GiB --keep-content 30d
  everycall gc --keep-content forever --keep-content-by-tenant ''
"""

import argparse

from everycall import settings, spelling
from everycall.cli.options import add_store, opened_store
from everycall.errors import EverycallError
from everycall.evidence import limits, tombstones
from everycall.settings.parsers import SECONDS
from everycall.store.maintenance import transactions, upkeep
from everycall.store.reading import snapshot

_FLAGS = {name: "--" + name.replace("_", "-") for name in settings.OF_STORE}


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument("--show-limits", action="store_true", help="print the store's limits, and change nothing")
    flags = parser.add_argument_group("limits")
    for name, flag in _FLAGS.items():
        parse, _, meaning = settings.DEFINITIONS[name]
        flags.add_argument(flag, metavar=parse.__name__.upper(), help=meaning)


def main(arguments: argparse.Namespace) -> int:
    flagged = {
        name: settings.parse_setting(name, text, flag)
        for name, flag in _FLAGS.items()
        if (text := getattr(arguments, name)) is not None
    }
    if flagged and arguments.show_limits:
        raise EverycallError("--show-limits changes nothing. Leave it out to give a limit.")
    with opened_store(arguments) as directory:
        if arguments.show_limits:
            print(_describe(limits.read(directory)))
            return 0
        own = settings.load()
        given = own.given_limits if own.store == directory else {}
        before = _contents(directory)
        with transactions.exclusive(directory) as work:
            in_force = limits.update(directory, given | flagged)
            upkeep.tidy(work, thoroughly=True)
        print(f"{_describe(in_force)}\n\nBefore: {before}\nAfter:  {_contents(directory)}")
        for name in flagged:
            if given.get(name, flagged[name]) != flagged[name]:
                print(f"The project's settings give another {name}, which returns when a program starts with them.")
        if tombstones.pending(directory):
            raise EverycallError(
                "An erasure waits for a process that does not answer. Resume or end it, and try again."
            )
    return 0


def _describe(in_force: limits.Limits) -> str:
    by_tenant = ", ".join(f"{tenant!r}={_age(age)}" for tenant, age in in_force.keep_content_by_tenant.items())
    shown = {
        "max_store_size": spelling.size(in_force.max_store_size),
        "keep_content": _age(in_force.keep_content),
        "keep_content_by_tenant": by_tenant or "none",
        "keep_structure": _age(in_force.keep_structure),
        "keep_success_ratio": f"{in_force.keep_success_ratio:g}",
        "feedback_window": _age(in_force.feedback_window),
    }
    return "\n".join(f"{name:24}{value}" for name, value in shown.items())


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "forever"
    unit = next((unit for unit in "dhm" if seconds and not seconds % SECONDS[unit]), "s")
    return f"{seconds / SECONDS[unit]:.12g}{unit}"


def _contents(directory: str) -> str:
    with snapshot.take(directory) as view:
        sizes = dict.fromkeys(("structure", "content", "dumps", "index"), 0)
        for file in view.files:
            sizes[file.tier] += file.bytes
        tiers = ", ".join(f"{tier} {spelling.size(size)}" for tier, size in sizes.items())
        return f"{spelling.size(sum(sizes.values()))} in {len(view.files):,} files ({tiers})"
