import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection

import pytest
from project import FAULT


class Server:
    """A command in a process group of its own. `{port}` in it stands for a free loopback port."""

    def __init__(self, project, command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.log = project.root / f"{self.port}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command.format(port=self.port).split(),
                cwd=project.root,
                env=project.env | {"HOME": str(project.root)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def connect(self):
        deadline = time.monotonic() + 90
        while True:
            connection = HTTPConnection("127.0.0.1", self.port, timeout=90)
            with suppress(ConnectionRefusedError):
                connection.connect()
                return connection
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def ask(self, path, body=None, **headers):
        """The status and body of the response."""
        connection = self.connect()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        answer = response.status, response.read()
        connection.close()
        return answer

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(90)
        assert FAULT not in self.log.read_text(), self.log.read_text()
        return self.process.returncode


@pytest.fixture
def serve(project):
    servers = []

    def serve(command):
        servers.append(Server(project, command))
        return servers[-1]

    yield serve
    for server in servers:
        with suppress(ProcessLookupError):
            os.killpg(server.process.pid, signal.SIGKILL)
        server.process.wait()
