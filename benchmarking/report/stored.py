"""Each suite's latest figures, as a JSON file in `benchmarking/results`."""

from __future__ import annotations

import json
import os
import platform
import shutil
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarking.harness import ROOT, Figure

RESULTS = ROOT / "benchmarking" / "results"


@dataclass(frozen=True)
class Result:
    hardware: str
    repeats: int
    figures: list[Figure]
    run: str = ""
    """The same for all suites that one command measured."""


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    cards = []
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True)
        cards = [] if answer.returncode else answer.stdout.splitlines()
    return ", ".join(
        [f"{len(os.sched_getaffinity(0))} cores of {model}", *cards, f"Python {platform.python_version()}"]
    )


def save(suite: str, result: Result) -> None:
    (RESULTS / f"{suite}.json").write_text(json.dumps(asdict(result), indent=1, ensure_ascii=False) + "\n")


def load() -> dict[str, Result]:
    documents = {path.stem: json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))}
    return {
        suite: Result(**one | {"figures": [Figure(**figure) for figure in one["figures"]]})
        for suite, one in documents.items()
    }
