"""The library's notebooks run, and the training notebook runs under papermill."""

import sys

import nbformat
import pytest
from helpers import NBS, OPTIONS, assert_same_weights, figures, papermill, shell
from papermill import inspect_notebook

from fgvc_nb.training.runs import load_run


def test_the_library_notebooks_run_with_their_examples():
    code = (
        "import sys, types, nbformat\n"
        "for path in sys.argv[1:]:\n"
        "    page = sys.modules['page'] = types.ModuleType('page')\n"
        "    for cell in nbformat.read(path, 4).cells:\n"
        "        if cell.cell_type == 'code':\n"
        "            exec(compile(cell.source, path, 'exec'), vars(page))\n"
    )
    done = shell([sys.executable, "-c", code, *NBS.glob("library/*.ipynb")])
    assert done.returncode == 0, done.stderr


def test_papermill_makes_the_run_that_python_makes(run, data, tmp_path):
    done = papermill(
        NBS / "experiments/train.ipynb",
        tmp_path / "out.ipynb",
        data=data,
        method="fram",
        out=tmp_path / "run",
        options=OPTIONS,
    )
    assert done.returncode == 0, done.stderr
    assert_same_weights(tmp_path / "run", run.folder)
    assert figures(nbformat.read(tmp_path / "out.ipynb", 4)) == 4


def test_papermill_starts_several_processes(data, tmp_path):
    done = papermill(
        NBS / "experiments/train.ipynb",
        tmp_path / "out.ipynb",
        data=data,
        out=tmp_path / "run",
        processes=2,
        options=OPTIONS,
    )
    assert done.returncode == 0, done.stderr
    assert load_run(tmp_path / "run").metrics["hardware"].startswith("2 × ")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("methd", "Unknown parameter 'methd'. Did you mean 'method'?"), ("method", "Unknown method 'x'")],
)
def test_papermill_refuses_a_mistake_before_training(data, tmp_path, name, cause):
    done = papermill(
        NBS / "experiments/train.ipynb", tmp_path / "out.ipynb", data=data, out=tmp_path / "run", **{name: "x"}
    )
    assert done.returncode != 0 and cause in done.stderr.strip().splitlines()[-1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("path", sorted(NBS.glob("experiments/*.ipynb")), ids=lambda path: path.stem)
def test_papermill_knows_every_parameter(path):
    """It reads the cell by a pattern, and would call a parameter that it missed unknown."""
    (cell,) = (cell for cell in nbformat.read(path, 4).cells if "parameters" in cell.metadata.get("tags", []))
    assigned = {}
    exec(cell.source, {}, assigned)
    assert set(inspect_notebook(path)) == set(assigned)
