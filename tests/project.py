"""A throwaway project that tests record programs in and query."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import everycall

EVERYCALL = str(Path(sys.executable).with_name("everycall"))
FAULT = "everycall: internal fault"


class Project:
    def __init__(self, root):
        self.root = root
        self.store = root / ".everycall"
        self.started = []
        self.last = None
        self.faults_expected = False
        # Without bytecode, every program would compile its SDKs again.
        unwanted = ("EVERYCALL_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env["NO_PROXY"] = "127.0.0.1,localhost"
        self.write('[project]\nname = "app"\nversion = "0"\n', "pyproject.toml")

    def write(self, source, name="app.py"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))

    def set(self, **settings):
        self.env.update({f"EVERYCALL_{name.upper()}": str(value) for name, value in settings.items()})

    def call(self, *command, **options):
        options = {"cwd": self.root, "env": self.env, "timeout": 180, **options}
        self.last = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert self.faults_expected or FAULT not in self.last.stderr, self.last.stderr
        return self.last

    def cli(self, *args, **options):
        return self.call(EVERYCALL, *args, **options)

    def spawn(self, *args, **options):
        """Start the command in the background. It is killed when the test ends."""
        options = {"cwd": self.root, "env": self.env, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
        self.started.append(subprocess.Popen([EVERYCALL, *args], text=True, **options))
        return self.started[-1]

    def record(self, source, exit_code=0):
        self.write(source)
        done = self.cli("run", "app.py")
        assert done.returncode == exit_code, done.stderr
        return done

    def query(self, sql, **params):
        return everycall.query(sql, params, source=self.store)

    def sql(self, sql, **params):
        """The rows, as tuples, of a query that must be complete."""
        result = self.query(sql, **params)
        assert result.outcome["resultState"] == "complete", result.outcome
        return [tuple(row.values()) for row in result.rows]

    def wait_for(self, sql, expected, seconds=30):
        deadline = time.monotonic() + seconds
        rows = None
        while not self.store.exists() or (rows := [tuple(row.values()) for row in self.query(sql).rows]) != expected:
            assert time.monotonic() < deadline, rows
            time.sleep(0.1)

    def stored_bytes(self):
        return sum(path.stat().st_size for path in self.store.rglob("*") if path.is_file())

    def close(self):
        for process in self.started:
            process.kill()
            process.communicate()
