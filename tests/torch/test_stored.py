import json
import shutil
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, NoShuffle, SampleManifest
from tests.support.training import FIELDS, shown, tick_of, write_episode
from tests.support.twins import RATE, STATE, values_of, write_twin

pytestmark = pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
STORED = Path(__file__).parents[1] / "stored"
CORRECTED = STORED / "training_1_corrected"
CASES = json.loads((CORRECTED / "states.json").read_text())
TWIN_FIELDS = {"state": dm.NumericField(STATE, "position")}


def names(samples, root=CORRECTED):
    return [f"{Path(sample['path']).relative_to(root).as_posix()} {tick_of(sample)}" for sample in samples]


def listed(name, paths, fields=FIELDS, root=CORRECTED):
    manifest = SampleManifest.load(CORRECTED / f"{name}.parquet")
    dataset = McapMapDataset(f"{root}/{paths}", fields, 30, sample_manifest=manifest)
    return dataset.__getitems__(range(len(dataset)))


@pytest.mark.parametrize(
    "case", CASES, ids=lambda one: f"{one['name']}-{one['manifest']}-{one['state']['seat']['ranks']}"
)
def test_a_state_of_version_1_goes_on_in_its_order_though_the_numbering_has_changed(case):
    def dataset():
        return McapIterableDataset(
            f"{CORRECTED}/{case['paths']}",
            {name: FIELDS[name] for name in case["fields"]},
            30,
            shuffle=BlockShuffle(),
            sample_manifest=SampleManifest.load(CORRECTED / f"{case['name']}.parquet") if case["manifest"] else None,
            rank=case["state"]["seat"]["rank"],
            world_size=case["state"]["seat"]["ranks"],
        )

    expected = case["remaining"]
    if case["name"] == "dead" and not case["manifest"]:
        # The joints stop at tick 29, and hold for 15 more.
        expected = [one for one in expected if int(one.split()[1]) < 45]
    first, second = dataset(), dataset()
    first.load_state_dict(case["state"])
    begun = names([next(iter(first))])
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    rest = begun + names(second)
    if case["name"] == "twins" and case["manifest"]:
        # Version 1 gave the damaged twin the sound one's samples, and stopped at the first that does not decode.
        assert len(rest) == 140 - 4 and second.repeated_samples == 6
        rest = rest[: len(expected)]
    assert rest == expected
    assert len(names(second)) == len(second) or not case["manifest"]


@pytest.mark.parametrize("paths", ["bags/**/*.mcap", "bags"])
def test_a_manifest_of_version_1_over_the_splits_of_a_bag_names_the_same_samples(paths):
    samples = listed("bags", paths, {"image": FIELDS["image"]})
    ticks = {0: range(15), 1: range(20, 30), 2: range(40, 45)}
    expected = [f"bags/run/run_{split}.mcap {n}" for split, numbers in ticks.items() for n in numbers]
    assert set(names(samples)) <= set(expected) and len(samples) == len(SampleManifest.load(CORRECTED / "bags.parquet"))
    assert all(tick_of(sample) - shown(sample["image"]) in (0, 1) for sample in samples)


def test_a_manifest_of_version_1_gives_each_twin_its_own_row_wherever_they_lie(tmp_path):
    shutil.copytree(CORRECTED / "twins", tmp_path / "twins")
    expected = [f"twins/{name}/episode.mcap {n}" for name, count in (("a", 64), ("b", 70)) for n in range(count)]
    assert names(listed("twins", "twins", root=tmp_path), tmp_path) == expected


def test_a_manifest_of_version_1_keeps_the_samples_of_a_dead_topic_with_a_false_mask():
    with pytest.warns(dm.McapWarning, match="'state' has no value now.* Build the manifest again"):
        samples = listed("dead", "dead")
    batch = next(iter(DataLoader(samples, len(samples))))
    assert list(map(tick_of, samples)) == list(range(2, 70))
    assert batch["mask:state"].tolist() == [n < 45 for n in range(2, 70)]
    assert batch["state"][:, 0].tolist() == [min(n, 29) + 0.5 for n in range(2, 70)]


def test_a_manifest_of_version_1_that_is_saved_again_means_the_same(tmp_path):
    SampleManifest.load(CORRECTED / "dead.parquet").save(tmp_path / "again.parquet")
    manifest = SampleManifest.load(tmp_path / "again.parquet")
    assert len(McapMapDataset(CORRECTED / "dead", FIELDS, 30, sample_manifest=manifest)) == 68


@pytest.mark.parametrize("case", range(3))
def test_stored_states_and_manifests_of_version_2_give_the_same_samples(case):
    stored = json.loads((STORED / "training_2" / "states.json").read_text())[case]
    manifest = SampleManifest.load(STORED / "training_2" / "samples.parquet") if stored["manifest"] else None
    dataset = McapIterableDataset(STORED / "training_1", FIELDS, 30, sample_manifest=manifest, rank=1, world_size=2)
    dataset.load_state_dict(stored["state"])
    assert names(dataset, STORED / "training_1") == stored["remaining"]


def test_twins_do_not_share_a_row_of_a_manifest_or_a_state(tmp_path):
    def odd(message):
        return message["position"][0] if message["position"][0] % 2 else None

    fields = {"odd": dm.CustomField(STATE, odd, int, max_staleness_s=0)}
    paths = [write_twin(tmp_path / str(seed) / "episode.mcap", seed) for seed in range(3)]
    SampleManifest.build(McapMapDataset(paths, fields, RATE)).save(tmp_path / "samples.parquet")
    swapped = [write_twin(tmp_path / "moved" / str(2 - seed) / "episode.mcap", seed) for seed in range(3)]
    manifest = SampleManifest.load(tmp_path / "samples.parquet")
    dataset = McapIterableDataset(swapped, fields, RATE, shuffle=NoShuffle(), sample_manifest=manifest)
    assert [int(one["odd"]) for one in dataset] == [n for seed in range(3) for n in values_of(seed) if n % 2]
    first, second = (McapIterableDataset(path, TWIN_FIELDS, RATE) for path in paths[:2])
    with pytest.raises(dm.McapError, match="other samples"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize("kind", [McapMapDataset, McapIterableDataset])
def test_a_further_recording_of_the_same_base_name_is_no_error(tmp_path, kind):
    def write(number, **options):
        (tmp_path / str(number)).mkdir(exist_ok=True)
        return write_episode(tmp_path / str(number) / "episode.mcap", 5 + number, **options)

    paths = [write(number) for number in range(4)]
    manifest = SampleManifest.build(McapMapDataset(paths[1:], FIELDS, 30))
    with pytest.warns(dm.McapWarning, match=r"0/episode\.mcap: this episode was not in the dataset when"):
        dataset = kind(tmp_path, FIELDS, 30, sample_manifest=manifest)
    assert (
        sorted(sample["path"] for sample in DataLoader(dataset, None))
        == [paths[1]] * 6 + [paths[2]] * 7 + [paths[3]] * 8
    )
    assert len(SampleManifest.build(dataset)) == 5 + 6 + 7 + 8
    write(2, lost=[3])
    with pytest.raises(dm.McapError, match=r"2/episode\.mcap: the recording has changed"):
        kind(tmp_path, FIELDS, 30, sample_manifest=manifest)
