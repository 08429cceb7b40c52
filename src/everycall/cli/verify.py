"""Check every file of the store, and that every value its facts name is there. It changes nothing.

The exit code is 0 if all is well and 1 if anything is damaged or missing.
"""

import argparse

from everycall.cli.options import add_store, opened_store
from everycall.spelling import counted, size
from everycall.store.reading import snapshot
from everycall.store.reading.verification import verify


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)


def main(arguments: argparse.Namespace) -> int:
    with opened_store(arguments) as directory, snapshot.take(directory) as view:
        report = verify(view)
    for file, reason in report.damage:
        print(f"damaged: {file!a}: {reason}")
    if report.missing_nodes:
        print(f"missing: {counted(report.missing_nodes, 'piece')} of content")
    if view.erased:
        print(f"An erasure of {counted(len(view.erased), 'run')} is unfinished. `everycall gc` finishes it.")
    checked = f"Checked {counted(report.files, 'file')}, {size(report.bytes)}"
    if not report.damage and not report.missing_nodes:
        print(f"{checked}: all intact.")
        return 0
    print(f"{checked}. The rest can be read, and a query that meets the damage says that it is incomplete.")
    return 1
