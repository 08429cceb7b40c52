import os
import time

import pytest


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def pass_time(monkeypatch):
    """Move the wall clock on by some nanoseconds."""
    real, ahead = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + sum(ahead))
    return ahead.append
