import pytest

import daft_mcap as dm
from daft_mcap.preparation.config import Config
from daft_mcap.storage import StorageOptions

CONFIG = 'version = "größer"\n[clips]\nfps = 5\n[cameras]\nfront = "/front"\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "job.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return Config(str(tmp_path / "job.toml"), StorageOptions())

    return load


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace('"/front"', '{ topic = "/front", fit = "stretch" }') + "[limits]\nmax_schema_depth = 9",
    ],
)
def test_a_config_means_the_same_however_it_was_saved(load, content):
    options = {"version": "größer", "clips.fps": 5, "cameras": ["front"], "cameras.front.topic": "/front"}
    assert load(content).options == options


def test_a_camera_takes_the_video_table_and_may_differ_from_it(load):
    config = load('[video]\nresize = [8, 10]\nfit = "pad"\n[cameras]\na = "/a"\nb = { topic = "/b", fit = "crop" }')
    assert config.cameras == {
        "a": dm.VideoField("/a", (8, 10), "pad", match="slot"),
        "b": dm.VideoField("/b", (8, 10), "crop", match="slot"),
    }


def test_a_signal_may_be_a_pose(load):
    config = load('[signals.tool]\ntarget_frame = "base"\nsource_frame = "tip"')
    assert config.signals == {"tool": dm.TransformField("base", "tip")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[clips\n", r"not valid TOML: .*line 1"),
        (CONFIG.encode("cp1252"), "not UTF-8"),
        ("[clip]", "no option 'clip'. Did you mean clips?"),
        ("[clips]\nFPS = 5", r"\[clips\]: there is no option 'FPS'. Did you mean fps?"),
        ("fps = 5", r"It belongs under \[clips\]"),
        ("clips = 5", "must be a table"),
        ('[clips]\nfps = "5"', r"\[clips\]: fps must be a number"),
        ("[clips]\nfps = 7", "whole number of frames, not 22.4"),
        ("[video]\nresize = 256", r"\[video\]: resize"),
        ("[video]\ncrf = 99", r"\[video\]: crf"),
        ('[cameras]\n"a.b" = "/a"', "'a.b' cannot name a file"),
        ('[signals]\nmask = "/a"', "'mask' cannot name a file"),
        ("[cameras.a]\nfit = 'pad'", r"\[cameras.a\]: topic must be text"),
        ("[signals.a]\ntopic = '/a'\nmatch = 'cubic'", r"\[signals.a\]: match"),
        ("[quality]\ndrop = ['blurry']", "\"blurred\".* not 'blurry'"),
        ("[quality.video]\nmax_frozen = 2", r"\[quality.video\]: max_frozen"),
        ("[caption]\nbase_url = 'http://127.0.0.1:9'", r"\[caption\]: With base_url"),
        ("[caption]\napi_key = 'secret'", "Did you mean api_key_env?"),
        ("[hands]\nmodel_path = 'absent.task'", r"\[hands\]: model_path"),
        ("[shards]\nsamples_per_shard = 0", "at least 1"),
    ],
)
def test_a_bad_config_names_the_option_and_the_cause(load, content, message):
    with pytest.raises(dm.McapError, match=f"job.toml: .*{message}"):
        load(content)
