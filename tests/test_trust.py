"""Calibration, the two doubts, and what the report makes of mistakes."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FAST, picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.data import chelsea
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestNeighbors

from fgvc_nb.analysis.mistakes import by_class, confused_pairs, doubtful_labels
from fgvc_nb.analysis.predict import predict
from fgvc_nb.analysis.train import train
from fgvc_nb.layers.calibration import calibration_error, fit_temperature
from fgvc_nb.training.memory import Memory
from fgvc_nb.training.scoring import score


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_temperature_of_simulated_answers_is_found(temperature):
    seeded = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 5, generator=seeded)
    labels = logits.softmax(1).multinomial(1, generator=seeded)[:, 0]
    assert fit_temperature((logits * temperature).softmax(1), labels) == pytest.approx(temperature, rel=0.06)


def test_a_few_right_answers_do_not_make_the_model_certain():
    assert fit_temperature(torch.tensor([[0.8, 0.2]] * 3), torch.zeros(3).long()) > 0.6


@given(st.lists(st.tuples(st.integers(1, 1000), st.booleans()), min_size=1))
def test_the_calibration_error_is_the_loop(answers):
    p, right = (np.array(column) for column in zip(*answers, strict=True))
    p, total = (p - 0.5) / 1000, 0
    for k in range(15):
        if (inside := (k / 15 <= p) & (p < (k + 1) / 15)).any():
            total += inside.mean() * abs(p[inside].mean() - right[inside].mean())
    assert calibration_error(torch.tensor(p), torch.tensor(right)) == pytest.approx(total)


def test_neither_calibration_nor_test_pictures_reach_the_backbone(run, data, tmp_path):
    split, copy = run.split, shutil.copytree(data, tmp_path / "data")
    held = split[split["calibration"]]
    assert set(held["split"]) == {"train"} and len(held) == run.metrics["calibration"]["n"] == 3
    for path in split["path"][split["split"] == "test"]:
        picture(copy / path, colour=(90, 90, 90))
    torch.testing.assert_close(train(copy, tmp_path / "a", **FAST).model().state_dict(), run.model().state_dict())
    for path in held["path"]:
        picture(copy / path, colour=(200, 200, 30))
    changed = train(copy, tmp_path / "b", **FAST).model()
    torch.testing.assert_close(changed.backbone.state_dict(), run.model().backbone.state_dict(), rtol=0, atol=0)
    assert changed.temperature > run.model().temperature


def test_the_paper_recipe_keeps_every_picture_and_goes_uncalibrated(data, tmp_path):
    assert train(data, tmp_path, **FAST, recipe="paper").metrics["calibration"] == {"n": 0, "temperature": 1}


def test_a_cat_is_unfamiliar_and_a_blend_unsure(run, data, tmp_path):
    Image.fromarray(chelsea()).save(tmp_path / "cat.png")
    known, cat = predict(run, [data / "train/red/0.png", tmp_path / "cat.png"], precision="float32").results
    assert (known["unfamiliar"], known["unsure"], cat["unfamiliar"]) == (False, False, True)
    blends = [picture(tmp_path / f"{i}.png", colour=(30 + i, 200 - i, 30)) for i in range(0, 170, 5)]
    answer = predict(run, blends)
    assert any(row["unsure"] for row in answer.results) and "unsure" in answer.text()


def test_the_memory_finds_scikit_learns_neighbours_and_ignores_copies():
    points = torch.nn.functional.normalize(torch.randn(300, 8, generator=torch.Generator().manual_seed(0))).repeat(2, 1)
    rows = pd.DataFrame({"path": range(600), "label": "a", "picture_hash": [*range(300)] * 2, "calibration": False})
    memory = Memory.of(points, rows)
    distances, places = NearestNeighbors(n_neighbors=2, metric="cosine").fit(points[:300]).kneighbors(points[:300])
    assert (memory.nearest(points[:300], 2)[1].numpy() == places).mean() > 0.99
    assert memory.limit == pytest.approx(np.quantile(distances[:, 1], 0.98), abs=0.01)


def test_classes_and_pairs_are_counted():
    rows = pd.DataFrame({"label": list("aaaabbc"), "predicted": list("aabbbac"), "probability": 0.5, "counted": True})
    assert score(rows)["balanced"] == pytest.approx(balanced_accuracy_score(rows["label"], rows["predicted"]))
    assert [(c["name"], c["top1"], c["taken_for"]) for c in by_class(rows)] == [
        ("a", 0.5, "b"),
        ("b", 0.5, "a"),
        ("c", 1, ""),
    ]
    assert [(pair["names"], pair["count"]) for pair in confused_pairs(rows)] == [(("a", "b"), 3)]


def test_planted_wrong_labels_are_in_the_report(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "train/red/0.png").rename(copy / "train/blue/planted.png")
    run = train(copy, tmp_path / "run", **FAST)
    assert doubtful_labels(run) == [{"path": "train/blue/planted.png", "label": "blue", "predicted": "red"}]
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert "planted.png" in page and 'src="data:image' in page and 'src="http' not in page
