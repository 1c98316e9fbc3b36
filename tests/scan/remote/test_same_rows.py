"""Every store gives the rows that the disk does, also when it misbehaves."""

import io
import os
import shutil

import daft
import pytest
from daft import col
from daft.io import AzureConfig, GCSConfig, HTTPConfig, HuggingFaceConfig

import daft_mcap as dm
from benchmarking.fleet import SECOND, START_NS
from tests.support.fleet_rows import FRONT, JOINTS, VIDEO, clips, rows
from tests.support.s3_server import KEY_ID, SECRET, shared_s3
from tests.support.stores import KINDS, serve
from tests.support.web_server import WebServer, one_in

PATIENCE = {"retry_initial_backoff_ms": 1, "read_timeout_ms": 1000}


@pytest.fixture(scope="module")
def local(fleet):
    return rows(clips(fleet))


def reach(store):
    """The `paths` and `io_config` that a user would give."""
    io_config = store.front.io_config(**PATIENCE).replace(
        gcs=GCSConfig(token=store.options.gcs.token, **PATIENCE),
        azure=AzureConfig("account", sas_token=store.options.azure.sas_token, endpoint_url=store.front.url),
        http=HTTPConfig(bearer_token=SECRET, **PATIENCE),
        hf=HuggingFaceConfig(token=SECRET),
    )
    listed = [f"{store.url}/{path.name}" for path in sorted(store.folder.iterdir())]
    return listed if store.url.startswith("http") else store.url, io_config


@pytest.mark.parametrize("kind", KINDS)
def test_clips_are_the_same_on_every_store(kind, fleet, local, monkeypatch):
    with serve(kind, fleet, monkeypatch) as store:
        paths, io_config = reach(store)
        found = clips(paths, io_config=io_config).collect()
    assert rows(found) == local
    assert set(found.to_pydict()["path"]) == {f"{store.url}/{path.name}" for path in fleet.iterdir()}


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_the_rows_are_the_same_when_one_request_in_ten_fails(kind, fleet, monkeypatch):
    with serve(kind, fleet, monkeypatch) as store:
        paths, io_config = reach(store)
        monkeypatch.setattr("daft_mcap.storage.prefetch._REQUEST_BYTES", [1])
        store.server.fault = one_in(10)
        assert rows(clips(paths, io_config=io_config)) == rows(clips(fleet))
    assert len({request.fault for request in store.server.requests} - {None}) == 6


READERS = {
    "clips": clips,
    "messages": lambda paths, **options: dm.read(paths, topics=[JOINTS], **options),
    "typed": lambda paths, **options: dm.read_topic(paths, JOINTS, **options),
    "topics": lambda paths, **options: dm.list_topics(paths, **options),
    "samples": lambda paths, **options: dm.read_samples(
        paths,
        {"front": dm.VideoField(FRONT, resize=(32, 32)), "state": dm.NumericField(JOINTS, "position")},
        rate_hz=5,
        **options,
    ),
}


@pytest.fixture(scope="module")
def bucket(fleet):
    return shared_s3().new_bucket(fleet)


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_every_reader_is_the_same_on_a_real_s3_server(reader, fleet, bucket):
    assert rows(reader(f"{bucket}/*.mcap", io_config=shared_s3().io_config())) == rows(reader(fleet))


def test_windows_iterate_in_order_from_a_bucket(fleet, bucket):
    def windows(paths, **options):
        found = dm.iter_windows(paths, window=dm.WindowSpec(1), video=VIDEO, task_bytes=400_000, **options)
        return [(row["row_id"], row[f"frames:{FRONT}"].tobytes()) for row in found]

    assert windows(bucket, io_config=shared_s3().io_config()) == windows(fleet) != []


def test_a_signature_is_in_no_row_or_plan_and_decode_frame_takes_the_signed_url(fleet, bucket, local):
    signed = [shared_s3().presign(f"{bucket}/{path.name}") for path in sorted(fleet.iterdir())]
    found, plan = clips(signed), io.StringIO()
    found.explain(show_all=True, file=plan)
    assert rows(found) == local
    shown = plan.getvalue() + repr(found.select("path", "row_id").to_pydict())
    assert not any(secret in shown for secret in ("Signature", KEY_ID))

    def frame(path):
        events = daft.from_pydict({"url": [str(path)], "time": [START_NS + 2 * SECOND]})
        return rows(events.select(dm.decode_frame(col("url"), col("time"), FRONT).alias("frame")))

    assert frame(signed[0]) == frame(fleet / "episode_0.mcap")
    with pytest.raises(Exception, match=r"episode_0\.mcap: access was refused .HTTP 403.*needs its signature"):
        frame(signed[0].partition("?")[0])


def test_keys_are_in_no_plan(bucket):
    io_config, plan = shared_s3().io_config(), io.StringIO()
    frame = dm.decode_frame(col("path"), col("window_start"), FRONT, io_config=io_config)
    clips(bucket, io_config=io_config).with_column("frame", frame).explain(show_all=True, file=plan)
    assert "MCAP" in plan.getvalue()
    assert not any(secret in plan.getvalue() for secret in (SECRET, KEY_ID))


def test_a_server_that_ignores_range_gives_the_same_rows(fleet, local):
    with WebServer(fleet, ranges=False) as server, pytest.warns(dm.McapWarning, match="ignores Range"):
        assert rows(clips([f"{server.url}/{path.name}" for path in fleet.iterdir()])) == local
    # Each file is fetched once. They are named like splits, so there is also one look for a bag's metadata.
    assert sorted(one.path[1:] for one in server.requests) == sorted(["metadata.yaml", *os.listdir(fleet)])


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_file_replaced_after_planning_is_an_error(fleet, on_error):
    s3 = shared_s3()
    s3.put(url := f"{s3.new_bucket()}/a.mcap", (fleet / "episode_0.mcap").read_bytes())
    planned = clips(url, io_config=s3.io_config(), on_error=on_error)
    s3.put(url, (fleet / "episode_1.mcap").read_bytes())
    with pytest.raises(Exception, match=r"a\.mcap: the file changed while it was being read"):
        planned.collect()


def test_a_missing_or_forbidden_file_is_named_or_skipped(fleet, bucket):
    s3, paths = shared_s3(), [f"{bucket}/episode_0.mcap", f"{bucket}/absent.mcap"]
    with pytest.raises(dm.McapError, match=f"{paths[1]}: not found"):
        clips(paths, io_config=s3.io_config())
    with pytest.warns(dm.McapWarning, match=f"{paths[1]}: not found"):
        assert rows(clips(paths, io_config=s3.io_config(), on_error="skip")) == rows(clips(fleet / "episode_0.mcap"))


def test_a_cut_recording_is_recovered_as_on_disk(fleet, tmp_path):
    os.truncate(shutil.copy(fleet / "episode_0.mcap", tmp_path / "cut.mcap"), 2_000_000)
    with WebServer(tmp_path) as server, pytest.warns(dm.McapWarning):
        assert rows(clips(f"{server.url}/cut.mcap")) == rows(clips(tmp_path / "cut.mcap"))
