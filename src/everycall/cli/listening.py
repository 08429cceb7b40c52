"""The port of a command that serves HTTP."""

import argparse
import errno
import socket

from everycall.errors import EverycallError

LOOPBACK = "127.0.0.1"


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, which is a number up to 65535")
    return int(text)


def listen(host: str, number: int, *, or_any: bool = False) -> socket.socket:
    try:
        return socket.create_server((host, number), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if or_any and error.errno == errno.EADDRINUSE:
            return listen(host, 0)
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise EverycallError(f"Cannot listen on port {number}: {reason}. Choose another with --port.") from None
