import pytest
import support_desk
from project import Project
from stores import Store


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    return support_desk.record(Project(tmp_path_factory.mktemp("desk")))


@pytest.fixture
def store(project):
    return Store(project.store)
