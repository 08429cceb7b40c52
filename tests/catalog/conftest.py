import pytest
from stores import Store


@pytest.fixture
def store(project, monkeypatch):
    monkeypatch.chdir(project.root)
    return Store(project.store)
