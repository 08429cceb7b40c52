"""Apply the retention settings now, merge small files, and keep each value once.

Recording processes hold the budget and the ages by themselves. This adds deduplication across processes, and
finishes whatever a crash left undone. It is safe beside running programs and queries.
"""

import argparse

from everycall import settings, spelling
from everycall.cli import store_option
from everycall.errors import EverycallError
from everycall.evidence import tombstones
from everycall.store import maintenance, schedule, snapshot, tidying


def configure(parser: argparse.ArgumentParser) -> None:
    store_option.add(parser)
    parser.add_argument("--max-store-size", metavar="SIZE", help="the budget to apply (default: the store's own)")


def main(arguments: argparse.Namespace) -> int:
    with store_option.opened(arguments) as directory:
        policy = _policy(directory, arguments.max_store_size)
        before = _contents(directory)
        with maintenance.exclusive(directory) as work:
            tidying.tidy(work, policy, thoroughly=True)
        print(f"Before: {before}\nAfter:  {_contents(directory)}")
        if tombstones.pending(directory):
            raise EverycallError(
                "An erasure waits for a process that does not answer. Resume or end it, and try again."
            )
    return 0


def _policy(directory: str, size: str | None) -> settings.Settings:
    """Nothing is removed on the strength of a default, or of another project's settings."""
    own, defaults = vars(settings.load()), settings.defaults()
    chosen = dict(own if own["store"] == directory else defaults)
    if size is not None:
        chosen["max_store_size"] = settings.parse_setting("max_store_size", size, "--max-store-size")
    elif chosen["max_store_size"] == defaults["max_store_size"]:
        chosen["max_store_size"] = schedule.read(directory).max_store_size or chosen["max_store_size"]
    return settings.Settings(chosen)


def _contents(directory: str) -> str:
    with snapshot.take(directory) as view:
        sizes = dict.fromkeys(("structure", "content", "dumps", "index"), 0)
        for file in view.files:
            sizes[file.tier] += file.bytes
        tiers = ", ".join(f"{tier} {spelling.size(size)}" for tier, size in sizes.items())
        return f"{spelling.size(sum(sizes.values()))} in {len(view.files):,} files ({tiers})"
