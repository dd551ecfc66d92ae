"""What students and curators do, from an installed wheel in an empty folder."""

import os
import re
import shlex
import shutil
import site
import sys

import nbformat
import pytest
from helpers import FAST, NBS, OPTIONS, ROOT, figures, papermill, shell
from nbclient import NotebookClient

from fgvc_nb.settings import load_settings

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="assumes the layout of a POSIX environment")
PAGES = [NBS / "index.ipynb", *sorted(NBS.glob("lessons/*.ipynb")), *sorted(NBS.glob("manual/*.ipynb"))]


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    """A folder with the wheel's environment first on the path, and the students' copy in `course`."""
    folder = tmp_path_factory.mktemp("installed")
    assert shell([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT).returncode == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert shell([sys.executable, "-m", "venv", "env"]).returncode == 0
        python = folder / "env/bin/python"
        assert shell([python, "-m", "pip", "install", "--no-deps", "--no-index", *folder.glob("*.whl")]).returncode == 0
        # Borrow the dependencies. A path listed like this does not bring the editable checkout along.
        (next(folder.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        kernel = [python, "-m", "ipykernel", "install", "--prefix", folder / "env", "--name", "wheel"]
        assert shell(kernel).returncode == 0
        patch.setenv("JUPYTER_PATH", str(folder / "env/share/jupyter"))
        patch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
        assert shell(["fgvc-nb", "handout", "course"]).returncode == 0
        assert str(load_settings().cache) in shell(["fgvc-nb", "weights"]).stdout
        patch.setenv("HF_HUB_OFFLINE", "1")  # from here on, a classroom without network
        yield folder


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_a_students_page_runs_and_is_stored_with_its_figures(installed, path):
    copy = installed / "course" / path.relative_to(NBS)
    notebook = nbformat.read(copy, 4)
    stored = figures(notebook)
    if any(cell.cell_type == "code" for cell in notebook.cells):
        notebook.cells.append(nbformat.v4.new_code_cell("import fgvc_nb; print(fgvc_nb.__file__)"))
        where = {"metadata": {"path": copy.parent}}
        NotebookClient(notebook, kernel_name="wheel", timeout=900, resources=where).execute()
        assert str(installed) in notebook.cells[-1].outputs[0].text
    assert figures(notebook) == stored >= (4 if path.parent.name == "lessons" else 0)


def test_papermill_trains(installed, data):
    python = installed / "env/bin/python"
    done = papermill("course/experiments/train.ipynb", "out.ipynb", python, data=data, out="run", options=OPTIONS)
    assert done.returncode == 0, done.stderr
    assert "red" in shell(["fgvc-nb", "predict", "run", data / "test/red/0.png"]).stdout.splitlines()[1].split()


def test_the_curators_page_works_as_written(installed, data):
    shutil.copytree(data / "train", "my-pictures")
    shutil.copytree(data / "test/green", "new-pictures")
    text = "\n".join(cell.source for cell in nbformat.read(NBS / "manual/curator.ipynb", 4).cells)
    small = shlex.join(f"--set={key}={value}" for key, value in FAST.items())
    for line in re.findall(r"^fgvc-nb .*", text, re.MULTILINE):
        done = shell(["sh", "-c", f"{line} {small}" if " train " in line else line])
        assert done.returncode == 0, done.stderr
    assert (installed / "answers.csv").read_text().count(",green,") == 3
    assert (installed / "explained/explanations.html").read_text().count("<h2>green") == 3
    done = shell(["python", "-c", re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]])
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["green"] * 3, done.stderr
