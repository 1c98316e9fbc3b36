import pytest

from tests.support.training import write_fleet


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    return write_fleet(tmp_path_factory.mktemp("fleet"))
