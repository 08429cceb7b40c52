"""A loopback relay to servers, which loses or cuts replies. With no server behind it, it accepts and never answers."""

import random
import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, ports, drop_replies=0.0, cut_after=None):
        self.dropped = self.connections = 0
        self._ports, self._drop, self._cut = ports, drop_replies, cut_after
        self._chance = random.Random(3)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            _hang_up(each)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                self.connections += 1
                if self._ports:
                    threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._chance.choice(self._ports))) as server:
            threading.Thread(target=_copy, args=(client, server, None), daemon=True).start()
            if self._chance.random() < self._drop or (self._drop and not self.dropped):
                self.dropped += bool(server.recv(1))
            else:
                _copy(server, client, self._cut)
            _hang_up(server)
        _hang_up(client)


def _copy(source, target, most):
    with suppress(OSError):
        while most != 0 and (data := source.recv(min(most or 65536, 65536))):
            target.sendall(data)
            most = most and most - len(data)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
