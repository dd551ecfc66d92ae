"""The companion, and the screening that chose it."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import FAST, TINY, assert_same_weights
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from fgvc_nb.analysis.explain import explain
from fgvc_nb.analysis.export import export
from fgvc_nb.analysis.predict import predict
from fgvc_nb.analysis.train import train
from fgvc_nb.data.samples import sample
from fgvc_nb.errors import UserError
from fgvc_nb.layers.blending import blend, fit_share
from fgvc_nb.settings import load_settings
from fgvc_nb.studies import screening
from fgvc_nb.training import loop
from fgvc_nb.training.runs import load_run

DINO = "vit_small_patch14_dinov2.lvd142m"  # its patches do not divide our 48 pixels
BEST = FAST | {"recipe": "best", "companion": DINO, "epochs": 2}


@pytest.fixture(scope="module")
def best(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("best"), **BEST)


@given(st.integers(0, 99), st.floats(0, 1))
def test_a_blend_is_the_weighted_geometric_mean(seed, share):
    own, other = np.random.default_rng(seed).dirichlet(np.ones(5), (2, 3))
    mean = own ** (1 - share) * other**share
    ours = blend(torch.tensor(own), torch.tensor(other), torch.tensor(share).double())
    np.testing.assert_allclose(ours, mean / mean.sum(1, keepdims=True), atol=1e-5)


def test_each_model_earns_its_share_by_its_log_loss():
    seeded, labels = torch.Generator().manual_seed(0), torch.arange(3000) % 4
    # The exact probabilities, for classes that lie 3 and 1 deviations out along their own axes.
    good, poor = (
        (gap * (gap * torch.eye(4)[labels] + torch.randn(3000, 4, generator=seeded))).softmax(1) for gap in (3, 1)
    )
    losses = [log_loss(labels, said) for said in (good, poor)]
    assert fit_share(good, poor, labels) == pytest.approx(losses[0] / sum(losses), abs=0.005)
    assert fit_share(poor, good.pow(0.5) / good.pow(0.5).sum(1, keepdim=True), labels) == pytest.approx(
        losses[1] / sum(losses), abs=0.005
    )  # modesty alone costs no say


def test_two_faultless_models_share_evenly():
    assert fit_share((9 * torch.eye(3)).softmax(1), (30 * torch.eye(3)).softmax(1), torch.arange(3)) == pytest.approx(
        0.5, abs=0.01
    )


@torch.no_grad()
def test_the_companion_is_timms_untouched_model_and_has_its_say(best, data):
    model, images = best.model(), sample(data, 2, 48).images
    images = images.lerp(images.roll(1, 0), 0.5)  # so that no answer is saturated
    theirs = timm.create_model(DINO, pretrained=True, img_size=42, cache_dir=load_settings().cache / "weights").eval()
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    logits = model.heads.each["companion"].linear(theirs((images[..., :42, :42] / 255 - mean) / std))
    output, share = model(images), best.metrics["calibration"]["companion_share"]
    expected = ((1 - share) * model.vote(output.logits).log() + share * logits) / model.temperature
    torch.testing.assert_close(model.predict(output), expected.softmax(1), atol=1e-3, rtol=0)
    assert best.metrics["test"]["heads"]["companion"]["top1"] == 1


def test_predict_explain_and_export_use_the_companion(best, data, tmp_path):
    results = explain(best, data / "test", tmp_path, precision="float32").results
    stored = best.predictions.sort_values("path")["probability"]
    np.testing.assert_allclose([row["probability"] for row in results], stored, atol=1e-4)
    assert all(row["heads"]["companion"]["label"] == row["label"] for row in results)
    images, model = sample(data, 2, 48).images, best.model()
    images = images.lerp(images.roll(1, 0), 0.5)
    (said,) = onnxruntime.InferenceSession(export(best, tmp_path / "m.onnx")).run(None, {"images": images.numpy()})
    np.testing.assert_allclose(said, model.predict(model(images)).detach(), atol=1e-3)


def test_a_run_that_dies_after_the_companion_joined_resumes(best, data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "conclude", lambda *_: 1 / 0)
        train(data, tmp_path, **BEST)
    assert_same_weights(train(data, tmp_path, **BEST).folder, best.folder)


def test_the_companion_is_fitted_where_nothing_else_is(data, tmp_path):
    run = train(data, tmp_path, **FAST, method="acc-vit", companion=TINY, probe_images=0, calibration_share=0)
    assert run.metrics["test"]["heads"]["companion"]["top1"] == 1 and run.model().companion_share == 0.5


def test_a_wrong_companion_is_refused_before_training(data, tmp_path):
    with pytest.raises(UserError, match="Unknown backbone 'vit_bas'"):
        train(data, tmp_path / "run", **FAST, companion="vit_bas")
    assert not (tmp_path / "run").exists()


def test_a_run_stored_without_the_option_opens_and_counts_as_finished(run, data, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "old")
    record = json.loads((folder / "config.json").read_text())
    del record["config"]["companion"]
    (folder / "config.json").write_text(json.dumps(record))
    assert predict(load_run(folder), data / "test") == predict(run, data / "test")
    assert train(data, folder, **FAST).metrics == run.metrics


def test_cross_validation_is_scikit_learns():
    seeded, labels = torch.Generator().manual_seed(0), torch.arange(600) // 200
    features = torch.randn(3, 8, generator=seeded)[labels] / 3 + torch.randn(600, 8, generator=seeded)
    folds = PredefinedSplit(np.arange(600) % 5)
    theirs = cross_val_predict(LogisticRegression(alpha=3), features.numpy(), labels, cv=folds, method="predict_proba")
    np.testing.assert_allclose(screening.cross_validated(features, labels), theirs, atol=5e-3)


def test_a_second_look_enlarges_the_attended_part(monkeypatch):
    heat, images = torch.zeros(1, 10, 10), torch.rand(1, 3, 40, 40, generator=torch.Generator().manual_seed(0))
    heat[0, 0, 9] = 1  # top right
    monkeypatch.setattr(screening, "subject_map", lambda _: heat)
    expected = torch.nn.functional.interpolate(images[..., :20, 20:], 40, mode="bilinear")
    crop = screening.attended_crop(lambda *_, **__: None, images, 0.5)
    torch.testing.assert_close(crop[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-4, rtol=0)
