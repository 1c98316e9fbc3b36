"""The rules of the package's shape that the contracts of import-linter, in pyproject.toml, cannot state."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

from tests.support.pictures import numbered
from tests.support.recordings import camera, write

PACKAGE = Path(__file__).parents[1] / "daft_mcap"
STARTS_THREADS = re.compile(r"\b(Thread|Timer|ThreadPool|ThreadPoolExecutor|start_new_thread)$")


@pytest.fixture(scope="module")
def nodes():
    files = {file.relative_to(PACKAGE).as_posix(): file.read_text("utf-8") for file in PACKAGE.rglob("*.py")}
    return [(name, node) for name, text in files.items() for node in ast.walk(ast.parse(text))]


def test_only_the_runtime_starts_threads(nodes):
    used = [(file, node.func) for file, node in nodes if isinstance(node, ast.Call)]
    used += [(file, base) for file, node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    starts = [(file, node.lineno) for file, node in used if STARTS_THREADS.search(ast.unparse(node))]
    assert starts
    assert [(file, line) for file, line in starts if not file.startswith("runtime/")] == []


def test_no_two_classes_share_a_name(nodes):
    homes = defaultdict(list)
    for file, node in nodes:
        if isinstance(node, ast.ClassDef):
            homes[node.name.lstrip("_")].append(file)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_no_import_circle_passes_through_a_packages_own_module():
    """import-linter compares a package's children, and so does not see its `__init__`."""
    graph = grimp.build_graph("daft_mcap", exclude_type_checking_imports=True, cache_dir=None)
    TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules}).prepare()


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import daft_mcap", "daft numpy pyarrow av"),
        ("from daft_mcap.cli import main\ntry: main(['--help'])\nexcept SystemExit: pass", "daft numpy pyarrow av"),
        ("import daft_mcap as dm\nassert list(dm.iter_windows(sys.argv[1], video=dm.VideoOptions()))", "daft obstore"),
        (
            "import daft_mcap as dm\n[getattr(dm, name) for name in dm.__all__]",
            "torch ray ai_edge_litert cv2 transformers",
        ),
    ],
    ids=["import", "help", "iter_windows", "every name"],
)
def test_heavy_packages_are_imported_only_when_used(tmp_path, program, unwanted):
    path = write(tmp_path / "x.mcap", camera(numbered("h264", 12)))
    script = f"import sys\n{program}\nprint(sorted(sys.modules.keys() & {set(unwanted.split())}))"
    output = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "[]"
