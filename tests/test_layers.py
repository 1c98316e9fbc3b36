import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pictures import numbered
from tests.support.recordings import camera, write

PACKAGE = Path(__file__).parents[1] / "daft_mcap"
LAYERS = [
    {"errors", "limits", "temporary", "work"},
    {"storage"},
    {"container", "io_config"},
    {"timeline"},
    {"video", "messages"},
    {"scan"},
    {"samples"},
    {"dataframe"},
    {"annotate", "export", "lerobot", "doctor"},
    {"cli", "torch", "iterate"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(node):
    """At any depth, but not those that are only for type checkers."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.module
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_imports_point_down_and_the_core_is_free_of_daft_and_torch():
    wrong = []
    for file in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        height = HEIGHT[file.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for name in imports(ast.parse(file.read_text("utf-8"))):
            top, layer, *_ = [*name.split("."), None]
            upward = top == "daft_mcap" and layer and HEIGHT[layer] > height
            # `io_config` serves the front doors, and touches Daft only where the caller has loaded it.
            if upward or (top in ("daft", "torch") and height <= HEIGHT["samples"] and file.stem != "io_config"):
                wrong.append((file.relative_to(PACKAGE).as_posix(), name))
    assert wrong == []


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
