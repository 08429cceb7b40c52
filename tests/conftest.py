import signal

import pytest
from project import Project
from services import what_to_install


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_terminal_summary(terminalreporter):
    for line in what_to_install(terminalreporter.stats.get("skipped", [])):
        terminalreporter.write_line(line, yellow=True)


@pytest.fixture
def project(tmp_path):
    """An empty project folder. A fault inside the recorder fails the test."""
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture
def record(project):
    """Record a small program and return its project."""

    def record(source, exit_code=0, **settings):
        project.set(**settings)
        project.record(source, exit_code)
        return project

    return record


@pytest.fixture(autouse=True)
def unblocked_sigpipe():
    """Embedded ClickHouse blocks it in this process, and the programs of later tests would inherit that."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPIPE})
