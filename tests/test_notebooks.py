"""Every notebook runs; the training notebook runs under papermill; and both do from an installed package."""

import os
import site
import sys

import nbformat
import pytest
from helpers import FAST, ROOT, assert_same_weights, shell
from nbclient import NotebookClient

from fgvc_nb.training.runs import load_run

NBS = ROOT / "nbs"
PAGES = [NBS / "index.ipynb", *sorted(NBS.glob("lessons/*.ipynb")), *sorted(NBS.glob("manual/*.ipynb"))]
OPTIONS = " ".join(f"{key}={value}" for key, value in FAST.items())


def figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum(any(kind.startswith("image/") for kind in output.get("data", {})) for output in outputs)


def papermill(notebook, output, python=sys.executable, cwd=None, **parameters):
    pairs = [word for name, value in parameters.items() for word in ("-p", name, value)]
    return shell([python, "-m", "papermill", notebook, output, *pairs], cwd=cwd)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_a_page_runs_and_is_stored_with_its_figures(path):
    notebook = nbformat.read(path, 4)
    stored = figures(notebook)
    if any(cell.cell_type == "code" for cell in notebook.cells):
        NotebookClient(notebook, timeout=900, resources={"metadata": {"path": path.parent}}).execute()
    assert figures(notebook) == stored >= (3 if path.parent.name == "lessons" else 0)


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


@pytest.mark.skipif(sys.platform == "win32", reason="assumes the layout of a POSIX environment")
def test_the_wheel_works_outside_the_checkout(data, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert shell([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]).returncode == 0
    monkeypatch.chdir(tmp_path)
    assert shell([sys.executable, "-m", "venv", "env"]).returncode == 0
    python = tmp_path / "env/bin/python"
    assert shell([python, "-m", "pip", "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")]).returncode == 0
    # Borrow the dependencies. A path listed like this does not bring the editable checkout along.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")

    assert str(tmp_path) in shell([python, "-c", "import fgvc_nb; print(fgvc_nb.__file__)"]).stdout
    assert shell(["fgvc-nb", "notebooks", "course"]).returncode == 0
    assert {p.relative_to(tmp_path / "course") for p in tmp_path.glob("course/**/*.ipynb")} >= {
        p.relative_to(NBS) for p in PAGES
    }
    done = papermill("course/experiments/train.ipynb", "out.ipynb", python, data=data, out="run", options=OPTIONS)
    assert done.returncode == 0, done.stderr
    assert "red" in shell(["fgvc-nb", "predict", "run", data / "test/red/0.png"]).stdout.splitlines()[1].split()
