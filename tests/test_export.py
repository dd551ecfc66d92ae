import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import FAST, ROOT

from fgvc_nb.analysis.export import export
from fgvc_nb.analysis.train import train
from fgvc_nb.data.samples import sample
from fgvc_nb.errors import UserError


def both(run, file, images):
    (said,) = onnxruntime.InferenceSession(file).run(None, {"images": images.numpy()})
    with torch.no_grad():
        return said, run.model().predict(run.model()(images)).numpy()


@pytest.mark.parametrize("method", ["fram", "mfvt", "vit"])
def test_onnxruntime_agrees_at_any_batch_size(data, tmp_path, method):
    run = train(data, tmp_path / "run", **FAST | {"image_size": 80}, method=method, lr=1e-3, rewind=0)
    file, images = export(run, tmp_path / "new/model.onnx"), sample(data, 3, 80).images
    for batch in (images[:1], images[:7].lerp(images[1:8], 0.5)):  # blends, so that no answer is saturated
        np.testing.assert_allclose(*both(run, file, batch), atol=1e-3)
    about = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == run.classes and json.loads(about["preprocessing"])["resize"] == [91, 91]
    assert list(file.parent.iterdir()) == [file] and bytes(ROOT) not in file.read_bytes()


def test_int8_is_small_and_gives_the_same_labels(run, data, tmp_path):
    file = export(run, tmp_path / "8.onnx", int8=True)
    ours, theirs = both(run, file, sample(data, 3, 48).images)
    assert ours.argmax(1).tolist() == theirs.argmax(1).tolist()
    assert file.stat().st_size < 0.35 * (run.folder / "model.safetensors").stat().st_size


def test_only_an_onnx_file_is_written(run):
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        export(run, run.folder / "model.safetensors")
