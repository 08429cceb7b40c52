"""Print docs/cli.md, from the commands' own help."""

import argparse
from collections.abc import Iterator
from functools import partial

from everycall.cli import COMMANDS, load

FORMATTER = partial(argparse.RawDescriptionHelpFormatter, width=116)
HEADING = """# Command line

Look up a command's flags here, or print them with `everycall COMMAND --help`. Most days need only `run`, `runs`, `show`
and `query`, whose output [the tutorial](tutorial.md) shows.
This page is generated: `python -m everycall.cli.reference > docs/cli.md`.

A command that fails prints the cause and a remedy on stderr. A `RUN` may be the start of a run's id.
"""


def markdown() -> str:
    summary = "".join(f"| [`{name}`](#everycall-{name}) | {text} |\n" for name, text in COMMANDS.items())
    sections = []
    for name in COMMANDS:
        _, parser = load(name)
        sections.append(f"\n## everycall {name}\n\n```text\n{'\n'.join(_help_of(parser))}```\n")
    return f"{HEADING}\n| Command | Does |\n|---|---|\n{summary}{''.join(sections)}"


def _help_of(parser: argparse.ArgumentParser) -> Iterator[str]:
    parser.formatter_class = FORMATTER
    yield parser.format_help()
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from _help_of(subparser)


if __name__ == "__main__":
    print(markdown(), end="")
