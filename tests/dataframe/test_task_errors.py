import pickle

import daft
import pytest
from daft.exceptions import DaftCoreException

import daft_mcap as dm
from tests.support.query_errors import ROUTES, caught, damaged_recording


@pytest.mark.parametrize("route", ROUTES)
def test_an_error_in_a_running_query_is_an_mcap_error_with_its_path(tmp_path, route):
    path = damaged_recording(tmp_path / 'é "1": [a]\n.mcap')
    found, message, is_dafts = caught(route, path)
    assert found == path
    assert message.startswith(f"{path}: th")
    assert "damaged" in message
    assert is_dafts == (route != "udf")


def test_the_error_of_a_task_survives_pickling(tmp_path):
    path = damaged_recording(tmp_path / "a.mcap")
    with pytest.raises(dm.McapError) as raised:
        dm.read(path).collect()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.path, str(copy)) == (raised.type, path, str(raised.value))


def test_dafts_own_errors_stay_its_own_after_one_of_ours(tmp_path):
    caught("collect", damaged_recording(tmp_path / "a.mcap"))
    with pytest.raises(DaftCoreException, match="absent") as raised:
        daft.from_pydict({"n": [1]}).select("absent")
    assert not isinstance(raised.value, dm.McapError)
