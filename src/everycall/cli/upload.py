"""Send the files that await upload to the server, also for processes that were killed.

A program that runs with upload_url set does this by itself. Only what was recorded with that setting is sent.

examples:
  EVERYCALL_UPLOAD_URL=https://everycall.example.com EVERYCALL_TOKEN=... everycall upload
"""

import argparse
import signal
import time

from everycall import settings
from everycall.cli.options import add_store, opened_store
from everycall.errors import EverycallError
from everycall.spelling import counted, size
from everycall.spool.upload.client import Client, ServerError
from everycall.spool.upload.shipping import Shipper
from everycall.store.maintenance import transactions

BUSY_SECONDS = 300


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)


def main(arguments: argparse.Namespace) -> int:
    chosen = settings.load()
    if chosen.upload_url is None:
        raise EverycallError("There is no server to upload to. Set EVERYCALL_UPLOAD_URL and EVERYCALL_TOKEN.")
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    with opened_store(arguments) as directory:
        with transactions.exclusive(directory) as work:
            work.recover()
        shipper = Shipper(directory, Client(chosen.upload_url, chosen.token))
        try:
            _ship_patiently(shipper)
        finally:
            print(f"Uploaded {counted(shipper.files, 'file')}, {size(shipper.bytes)}.")
    for file in shipper.too_large:
        print(f"{file} is too large to upload, and was set aside.")
    return int(bool(shipper.too_large))


def _ship_patiently(shipper: Shipper) -> None:
    """A server that is only busy is waited for."""
    files, deadline = shipper.files, time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return shipper.ship_all()
        except ServerError as error:
            if shipper.files > files:
                files, deadline = shipper.files, time.monotonic() + BUSY_SECONDS
            if error.status != 429 or time.monotonic() > deadline:
                raise
            time.sleep(min(max(error.retry_after, 1), 30))
