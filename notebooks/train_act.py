"""Trains LeRobot's ACT policy straight from MCAP recordings.

    daft-mcap demo --out demo
    python notebooks/train_act.py demo/episodes --small

It takes every camera in the recordings unless `--cameras` names some, and needs the `lerobot` package.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.torch import McapIterableDataset, PooledCollator

RATE_HZ = 30
CHUNK = 50
REPORT_EVERY = 10
SMALL = {
    "pretrained_backbone_weights": None,
    "dim_model": 64,
    "n_heads": 4,
    "dim_feedforward": 128,
    "n_encoder_layers": 1,
    "n_vae_encoder_layers": 1,
    "optimizer_lr": 1e-3,
    "optimizer_lr_backbone": 1e-4,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", help="recordings: files, folders, globs or URLs")
    parser.add_argument("--cameras", nargs="+", metavar="TOPIC")
    parser.add_argument("--state", default="/robot/joint_states", metavar="TOPIC")
    parser.add_argument("--commands", default="/robot/joint_commands", metavar="TOPIC")
    parser.add_argument("--small", action="store_true", help="a tiny model on 64×64 pictures, for a CPU")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a folder for the policy and its normalisation")
    return parser.parse_args()


def lerobot_stats(stats: dict, cameras: list[str]) -> dict:
    """LeRobot wants a camera's statistics from 0 to 1, and shaped to broadcast over a picture."""
    return {
        name: {
            figure: torch.tensor(np.float32(values[figure][:, None, None] / 255 if name in cameras else values[figure]))
            for figure in ("mean", "std")
        }
        for name, values in stats.items()
    }


def endless(dataset: McapIterableDataset, batch_size: int, workers: int) -> Iterator[dict]:
    loader = DataLoader(
        dataset,
        batch_size,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=torch.cuda.is_available(),
        collate_fn=PooledCollator(),
    )
    while True:
        yield from loader


def main() -> None:
    arguments = parse_arguments()
    device, size = "cuda" if torch.cuda.is_available() else "cpu", (64, 64) if arguments.small else (480, 640)
    torch.manual_seed(0)

    found = dm.list_topics(arguments.paths).to_pylist()
    topics = arguments.cameras or sorted({row["topic"] for row in found if row["is_video"]})
    cameras = [f"observation.images.{topic.strip('/').replace('/', '_')}" for topic in topics]
    fields = {
        **{name: dm.VideoField(topic, resize=size) for name, topic in zip(cameras, topics, strict=True)},
        "observation.state": dm.NumericField(arguments.state, "position"),
        "action": dm.NumericField(arguments.commands, "position", offsets=range(CHUNK)),
    }
    stats = dm.compute_stats(arguments.paths, fields, rate_hz=RATE_HZ)
    dataset = McapIterableDataset(arguments.paths, fields, rate_hz=RATE_HZ)
    print(f"{len(dataset)} samples from {len(cameras)} cameras: {', '.join(topics)}")

    config = ACTConfig(
        input_features={
            **dict.fromkeys(cameras, PolicyFeature(FeatureType.VISUAL, (3, *size))),
            "observation.state": PolicyFeature(FeatureType.STATE, stats["observation.state"]["mean"].shape),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, stats["action"]["mean"].shape)},
        chunk_size=CHUNK,
        n_action_steps=CHUNK,
        device=device,
        **(SMALL if arguments.small else {}),
    )
    policy = ACTPolicy(config).to(device).train()
    normalise, unnormalise = make_act_pre_post_processors(config, lerobot_stats(stats, cameras))
    optimizer = config.get_optimizer_preset().build(policy.get_optim_params())

    losses = []
    for batch in islice(endless(dataset, arguments.batch_size, arguments.workers), arguments.steps):
        inputs = {name: batch[name].to(device, non_blocking=True) for name in fields}
        inputs |= {name: inputs[name] / 255 for name in cameras}
        # Steps past the episode's end repeat the last command, and must not count.
        inputs["action_is_pad"] = ~batch["mask:action"]
        loss, parts = policy(normalise(inputs))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 10)
        optimizer.step()
        losses.append((loss.item(), parts["l1_loss"]))
        if len(losses) % REPORT_EVERY == 0:
            total, l1 = np.mean(losses[-REPORT_EVERY:], axis=0)
            print(f"step {len(losses)}: loss {total:.3f}, L1 {l1:.3f}", flush=True)

    if arguments.out:
        for part in (policy, normalise, unnormalise):
            part.save_pretrained(arguments.out)


if __name__ == "__main__":
    main()
