import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daft_mcap as dm
from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, NoShuffle, SampleManifest, SampleShuffle
from tests.support.pictures import numbered
from tests.support.recordings import CAMERA, Topic, write
from tests.support.training import (
    FIELDS,
    STATE,
    camera_topic,
    keys,
    refused_at,
    state_topic,
    tick,
    tick_of,
    write_episode,
)

pytestmark = pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
STRICT = {
    "image": dm.VideoField(CAMERA, max_staleness_s=0),
    "state": dm.NumericField(STATE, "position", max_staleness_s=0),
}


@pytest.fixture(scope="module")
def holed(tmp_path_factory):
    """The folder, and the samples that have a picture."""
    folder = tmp_path_factory.mktemp("holed")
    write(folder / "a.mcap", camera_topic(refused_at(64, 80), without=[33]), state_topic(80, without=[5, 6]))
    write(folder / "b.mcap", camera_topic(numbered("h264", 20), without=[0, 10]), state_topic(20))
    write_episode(folder / "c.mcap", 13)
    pictured = [("a.mcap", n) for n in range(80) if not (33 <= n < 40 or 64 <= n < 70)]
    return folder, pictured + [("c.mcap", n) for n in range(13)]


def test_a_manifest_leaves_out_the_samples_that_lack_a_required_field(holed, tmp_path, monkeypatch):
    folder, pictured = holed
    dataset = McapMapDataset(folder, STRICT, 30)
    monkeypatch.chdir(tmp_path)
    SampleManifest.build(dataset, required_fields=["image"]).save("samples.parquet")
    manifest = SampleManifest.load(tmp_path / "samples.parquet")
    assert (len(manifest), manifest.required_fields) == (len(pictured), ("image",))
    listed = McapMapDataset(folder, STRICT, 30, sample_manifest=manifest)
    samples = listed.__getitems__(range(len(listed)))
    assert keys(samples) == pictured
    assert [tick_of(sample) for sample in samples if sample["state"] is None] == [5, 6]
    assert keys(McapIterableDataset(folder, STRICT, 30, shuffle=NoShuffle(), sample_manifest=manifest)) == pictured
    assert len(SampleManifest.build(dataset)) == len(pictured) - 2
    assert len(SampleManifest.build(dataset, ["image"], decode_video=False)) == len(pictured) + 6


@pytest.mark.parametrize("shuffle", [BlockShuffle(10), SampleShuffle(), NoShuffle()], ids=str)
def test_every_rank_gets_as_many_samples(holed, shuffle):
    folder, pictured = holed
    manifest = SampleManifest.build(McapMapDataset(folder, STRICT, 30), ["image"])
    options = {"shuffle": shuffle, "sample_manifest": manifest, "world_size": 3}
    datasets = [McapIterableDataset(folder, STRICT, 30, rank=rank, **options) for rank in range(3)]
    shares = [keys(dataset) for dataset in datasets]
    assert [len(share) for share in shares] == [len(dataset) for dataset in datasets] == [len(pictured) // 3] * 3
    assert len(set(pictured).difference(*shares)) == len(pictured) % 3 == 2


def test_a_manifest_serves_moved_recordings_at_another_size_and_episodes_of_a_table(fleet, tmp_path):
    def table(folder, order):
        rows = [{"path": f"{folder}/ep1.mcap", "start_time": tick(n), "end_time": tick(n + 9)} for n in order]
        return pa.Table.from_pylist(rows)

    manifest = SampleManifest.build(McapMapDataset(table(fleet[0], [15, 55]), FIELDS, 30))
    shutil.copytree(fleet[0], tmp_path / "moved")
    fields = FIELDS | {"image": dm.VideoField(CAMERA, resize=(32, 32))}
    dataset = McapIterableDataset(table(tmp_path / "moved", [55, 15]), fields, 30, sample_manifest=manifest)
    assert sorted(map(tick_of, dataset)) == [*range(15, 24), *range(55, 64)]


def test_a_manifest_refuses_another_dataset(tmp_path):
    first, second = (write_episode(tmp_path / name, count) for name, count in (("a.mcap", 30), ("b.mcap", 20)))
    manifest = SampleManifest.build(McapMapDataset([first, second], FIELDS, 30))

    def refused(text, paths=(first, second), fields=FIELDS, rate_hz=30):
        with pytest.raises(dm.McapError, match=text):
            McapIterableDataset(list(paths), fields, rate_hz, sample_manifest=manifest)

    refused(r"a\.mcap: its samples are at other times", rate_hz=10)
    refused("'image', which has other options now", fields=STRICT)
    refused("'image', which the dataset does not have", fields={"state": FIELDS["state"]})
    refused(r"b\.mcap: .* that the dataset lacks", [first])
    write_episode(second, 20, lost=[4])
    refused(r"b\.mcap: the recording has changed")


def test_a_required_field_that_no_longer_decodes_raises(tmp_path):
    def record(packets):
        lidar = Topic("/lidar", [(tick(n), bytes(8000)) for n in range(70)])
        topics = camera_topic(packets), state_topic(70), lidar
        return write(tmp_path / "a.mcap", *topics, compression="NONE", enable_crcs=False)

    path = record(numbered("h264", 120)[:70])
    manifest = SampleManifest.build(McapMapDataset(path, FIELDS, 30))
    # The damage lies outside of what the fingerprint covers.
    record(refused_at(64, 70))
    text = f"a.mcap: the field 'image' no longer decodes at time {tick(64)}"
    with pytest.raises(dm.McapError, match=text):
        list(McapIterableDataset(path, FIELDS, 30, sample_manifest=manifest))
    with pytest.raises(dm.McapError, match=text):
        McapMapDataset(path, FIELDS, 30, sample_manifest=manifest)[64]


def test_a_newer_a_cut_or_a_foreign_file_is_refused(fleet, tmp_path):
    SampleManifest.build(McapMapDataset(fleet[0], FIELDS, 30), ["state"]).save(good := tmp_path / "good")
    table = pq.read_table(good)
    newer = {"daft_mcap.sample_manifest": json.dumps({"version": 3})}
    pq.write_table(table.replace_schema_metadata(newer), tmp_path / "newer")
    pq.write_table(table.replace_schema_metadata(), tmp_path / "foreign")
    (tmp_path / "truncated").write_bytes(good.read_bytes()[:-20])
    (tmp_path / "episodes").write_text('{"path": "a.mcap"}\n')
    for name in ("foreign", "truncated", "episodes"):
        with pytest.raises(dm.McapError, match=f"{name}: it is not a whole sample manifest"):
            SampleManifest.load(tmp_path / name)
    with pytest.raises(dm.McapError, match=r"format 3, .* Upgrade"):
        SampleManifest.load(tmp_path / "newer")


def test_build_checks_its_arguments(fleet):
    dataset = McapMapDataset(fleet[0], FIELDS, 30)
    with pytest.raises(ValueError, match=r"'img', but the fields are \['image', 'state'\]"):
        SampleManifest.build(dataset, ["img"])
    with pytest.raises(TypeError, match=r"such as \['image'\]"):
        SampleManifest.build(dataset, "image")
    with pytest.raises(TypeError, match="must be a McapIterableDataset"):
        SampleManifest.build(fleet[0])
