"""Exercises, the students' copy, grading, and the course's look-up pages."""

import io
import math
import pkgutil
import re

import nbformat
import numpy as np
import pytest
import torch
from helpers import NBS
from matplotlib.figure import Figure
from PIL import Image

from fgvc_nb.errors import UserError
from fgvc_nb.files import read_csv
from fgvc_nb.teaching.controls import explore, side_by_side
from fgvc_nb.teaching.exercises import problem, variables
from fgvc_nb.teaching.grading import grade
from fgvc_nb.teaching.handout import handout

LESSONS = sorted(NBS.glob("lessons/*.ipynb"))
PREAMBLE = "import math\nimport numpy as np\nimport torch\nfrom torch import Tensor"
# Plausible mistakes. The planted bugs, which are each lesson's second exercise, are wrong as they stand.
WRONG = {
    "1.1": "lambda square, size: square[:size, :size].permute(2, 0, 1)",
    "2.1": "lambda q, k: (q @ k.T).softmax(1)",
    "3.1": "lambda maps: torch.cat([(m := torch.fft.fft2(maps).abs()).mean((1, 2)), m.amax((1, 2))], 1)",
    "4.1": "lambda z: z @ z.mT",
    "5.1": "lambda patches, group, groups: torch.stack([patches[group == k].sum(0) for k in range(groups)])",
    "6.1": "lambda logits, alphas: (alphas[:, None, None] * logits).sum(0).softmax(-1)",
    "7.1": "lambda f, labels, centres: (f - centres[labels]).square().mean() / 2",
    "8.1": "torch.sigmoid",
    "9.1": "lambda stages: stages.cumsum(0)",
    "10.1": "lambda attention, mask: (attention * mask).sum()",
    "11.1": "lambda gradients, limit: [g / max(1, g.norm() / limit) for g in gradients]",
    "12.1": "lambda row, attention: (row + attention.mean(0) @ row) / 2",
    "13.1": "lambda a, b: ((a.var() + b.var()) / len(a)) ** 0.5",
    "14.1": "lambda own, other, share: own ** (1 - share) * other**share",
}
NUMBERS = [2048, 784**2, 110592, 0.25, [90] * 4, 0.6, 0.57, 5.3, 12, 0.39, 18396, 1296, 1600, 93]
WRONG |= {f"{lesson}.3": str(number) for lesson, number in enumerate(NUMBERS, start=1)}


def exercises():
    """For each exercise, the cell that students get and the code of its solution."""
    for path in LESSONS:
        cells = nbformat.read(path, 4).cells
        for cell, after in zip(cells, cells[1:], strict=False):  # noqa: RUF007
            if cell.cell_type == "code" and (found := re.search(r'^check\("([\d.]+)", (\w+)\)', cell.source, re.M)):
                assert variables()[found[1]] == found[2]
                yield found[1], cell.source, re.search(r"```python\n(.*?)```", after.source, re.DOTALL)[1]


def submit(path, *sources):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources]), path)


def test_solutions_get_full_marks_and_blank_or_wrong_answers_none(tmp_path):
    numbers, given, solutions = zip(*exercises(), strict=True)
    assert numbers == tuple(variables()) and len(numbers) == 3 * len(LESSONS)
    submit(tmp_path / "=ada/all.ipynb", PREAMBLE, *given, *solutions)
    submit(tmp_path / "blank.IPYNB", PREAMBLE, *given)
    submit(tmp_path / "wrong.ipynb", PREAMBLE, *given, *(f"{variables()[n]} = {code}" for n, code in WRONG.items()))
    (tmp_path / "damaged.ipynb").write_text("{")
    rows = read_csv(grade(tmp_path, tmp_path / "marks.csv"))
    assert [(row["file"], row["points"], row["possible"]) for row in rows] == [
        ("=ada/all.ipynb", "42", "42"),
        ("blank.IPYNB", "0", "42"),
        ("damaged.ipynb", "0", "0"),
        ("wrong.ipynb", "0", "42"),
    ]
    assert "2.1: not answered yet." in rows[1]["remarks"] and "could not be run" in rows[2]["remarks"]
    assert "2.1: the products are not divided by √d." in rows[3]["remarks"]
    with pytest.raises(UserError, match="does not exist yet"):
        grade(tmp_path, tmp_path / "marks.csv")


@pytest.mark.parametrize("number", WRONG)
def test_a_plausible_mistake_gets_a_hint_of_its_own(number):
    said = problem(number, eval(WRONG[number], {"torch": torch, "np": np, "math": math}))
    assert said and not re.search("too large|too small|off by|raised|has the shape", said)


def test_a_real_lesson_is_graded_past_a_cell_that_never_ends(tmp_path):
    notebook = nbformat.read(handout(tmp_path / "course") / "lessons/01_data.ipynb", 4)
    late = ["while True: pass", "view_count = 2178", "mirror = lambda p: p.flip(-1) if callable(view) else None"]
    notebook.cells += map(nbformat.v4.new_code_cell, late)
    (tmp_path / "in").mkdir()
    nbformat.write(notebook, tmp_path / "in/mine.ipynb")
    (row,) = read_csv(grade(tmp_path / "in", tmp_path / "marks.csv", minutes=0.5))
    assert [row[f"exercise 1.{k}"] for k in (1, 2, 3)] == ["0", "1", "1"]


def test_the_students_copy_has_the_exercises_and_no_solutions(tmp_path):
    lessons = [nbformat.read(path, 4) for path in handout(tmp_path).glob("lessons/*.ipynb")]
    text = "\n".join(cell.source for notebook in lessons for cell in notebook.cells)
    assert all(given in text and solution.strip() not in text for _, given, solution in exercises())
    assert "<summary>" not in text


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_states_its_goals_and_stores_stills(path):
    assert nbformat.read(path, 4).cells[1].source.startswith("**Goals.**")
    assert "widget-view" not in path.read_text(encoding="utf-8"), "Remove the stored widget: it shows as an error."


def test_every_equation_has_its_code():
    rows = re.findall(r"\| \[(\w+)\].*`(.*)`", nbformat.read(NBS / "manual/equations.ipynb", 4).cells[0].source)
    assert [name for name, _ in rows] == [*(f"F{n}" for n in range(1, 27)), *(f"M{n}" for n in range(1, 11))]
    assert all(callable(pkgutil.resolve_name(f"fgvc_nb.{code}")) for _, code in rows)


def test_controls_redraw_for_a_slider_and_for_an_upload():
    calls = []

    def draw(picture, level) -> Figure:
        calls.append((int(picture[0].mean()), level))
        return side_by_side([picture], [str(level)])

    panel = explore(draw, torch.zeros(3, 8, 8), level=(1, 0, 5, 1))
    slider, upload, message = panel.children[0].children
    slider.value = 4
    Image.new("RGB", (30, 20), "red").save(red := io.BytesIO(), "PNG")
    for content in (red.getvalue(), b"no picture"):
        about = {"name": "mine", "type": "", "size": len(content), "last_modified": 0}
        upload.set_state({"value": [about | {"content": memoryview(content)}]})  # as the browser sends it
    assert calls == [(0, 1), (0, 4), (255, 4), (255, 4)] and "not a picture" in message.value
