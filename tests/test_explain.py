import json
import shutil

import numpy as np
import pytest
import torch
from helpers import FAST, class_folders
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

from fgvc_nb.analysis.explain import explain
from fgvc_nb.analysis.maps import map_quality, on_original
from fgvc_nb.analysis.train import train
from fgvc_nb.data.regions import subject_masks
from fgvc_nb.models.registry import METHODS
from fgvc_nb.recipes import configure


def test_a_map_lands_on_its_part_of_the_uncropped_picture():
    heat = torch.zeros(4, 4)
    heat[0, 3] = 1
    drawn = on_original(torch.zeros(3, 100, 300), heat, configure(image_size=80, resize=100), top=1)
    rows, columns = ((drawn[0] > 100) & (drawn[2] < 50)).nonzero().T  # yellow
    assert [int(end) for end in (*rows.aminmax(), *columns.aminmax())] == [10, 29, 210, 269]


@given(st.integers(0, 99))
def test_a_maps_quality_is_scikit_learns_auroc(seed):
    rng = np.random.default_rng(seed)
    heat, mask = rng.integers(4, size=(3, 3)), rng.permutation(36).reshape(6, 6) < 15
    ours = map_quality(torch.tensor(heat)[None], torch.tensor(mask)[None].float())
    assert float(ours) == pytest.approx(roc_auc_score(mask.ravel(), np.kron(heat, np.ones((2, 2))).ravel()))


def test_a_box_follows_the_squeeze_and_the_crop(tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (400, 200)).save(tmp_path / "images/a.jpg")
    (tmp_path / "images.txt").write_text("7 a.jpg")
    (tmp_path / "bounding_boxes.txt").write_text("7 200.0 40.0 80.0 20.0")
    expected = torch.zeros(1, 80, 80)
    expected[0, 10:20, 40:60] = 1
    assert torch.equal(subject_masks(tmp_path, ["images/a.jpg"], configure(image_size=80, resize=100)), expected)


def test_explanations_keep_the_shape_and_survive_bad_files_and_repeats(run, data, tmp_path):
    wide, exif = Image.open(data / "test/red/0.png").resize((300, 100)), Image.Exif()
    exif[274] = 6  # to be turned upright
    for name in ("one/<b>#1?.jpg", "two/<b>#1?.jpg"):
        (tmp_path / name).parent.mkdir()
        wide.save(tmp_path / name, exif=exif)
    (tmp_path / "bad.jpg").touch()
    for _ in range(2):  # the second time, its own images lie among the pictures
        answer = explain(run, tmp_path, tmp_path)
        assert (len(answer.results), len(answer.problems)) == (2, 1)
    results = json.loads((tmp_path / "explanations.json").read_text())
    files = {name for row in results for name in row["files"].values()}
    assert len(files) == 6 and {Image.open(tmp_path / name).size for name in files} == {(200, 600)}
    assert [near["label"] for near in results[0]["nearest"]] == ["red"] * 5 and len(results[0]["heads"]) == 7
    assert "<b>#" not in (tmp_path / "explanations.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"fram"}))
def test_every_method_explains_after_its_data_has_gone(tmp_path, method):
    data = class_folders(tmp_path / "data", {"red": 4, "blue": 4})
    run = train(data, tmp_path / "run", **FAST, method=method)
    seen = run.split.query("split == 'train'")["path"].iloc[0]
    file = shutil.copy(data / seen, tmp_path)
    shutil.rmtree(data)
    assert explain(run, file, tmp_path / "out").results[0]["nearest"][0]["path"] == seen
