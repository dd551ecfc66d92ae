"""Two CPU processes stand in for two GPUs."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import FAST, ROOT, assert_same_weights, command, shell, weights
from safetensors.torch import load_file

from fgvc_nb.analysis.train import train
from fgvc_nb.errors import UserError
from fgvc_nb.training.runs import load_run


@pytest.fixture(scope="module")
def ranks(data, tmp_path_factory):
    out, options = (
        tmp_path_factory.mktemp("ranks"),
        FAST | {"mixer": "cutmix", "mix_until": 1, "epochs": 2, "accumulate": 2},
    )
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = shell([*torchrun, ROOT / "tests/ranks.py", data, out, json.dumps(options)])
    assert done.returncode == 0, done.stderr
    return out


def test_weights_and_centres_are_equal_across_ranks(ranks):
    first, second = (load_file(ranks / f"rank{rank}.safetensors") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, weights(ranks / "run"), rtol=0, atol=0)
    assert first["amccl.centres"].norm(dim=1).min() > 0.5


def test_mixed_labels_follow_their_pictures(ranks):
    seen = [np.array(json.loads((ranks / f"rank{rank}.json").read_text())) for rank in (0, 1)]
    assert not np.array_equal(*seen)
    for colours, soft in (each.transpose(1, 0, 2) for each in seen):
        assert len(soft) == 24 and (soft.max(1) < 0.9).any()
        np.testing.assert_allclose((colours[:, ::-1] - 30) / 170, soft, atol=0.02)  # classes: blue, green, red


def test_each_of_an_odd_number_of_test_pictures_counts_once(ranks, data):
    run = load_run(ranks / "run")
    assert run.predictions["path"].tolist() == sorted(p.relative_to(data).as_posix() for p in data.glob("test/*/*"))
    assert (run.metrics["test"]["n"], run.metrics["test"]["top1"]) == (9, 1)


def test_a_second_pass_keeps_two_processes_in_step(data, tmp_path):
    run = train(data, tmp_path, **FAST, method="acc-vit", processes=2, accumulate=2)
    assert run.metrics["test"]["top1"] == 1 and run.predictions["label_probability"].equals(
        run.predictions["probability"]
    )


def test_two_processes_make_the_updates_of_one(data, tmp_path):
    options = FAST | {"optimizer": "sgd", "lr": 0.01, "probe_images": 0, "warmup_steps": 0}
    one, two = (train(data, tmp_path / str(count), **options, processes=count) for count in (1, 2))
    assert two.metrics["hardware"].startswith("2 × ")
    torch.testing.assert_close(weights(one.folder), weights(two.folder), atol=2e-5, rtol=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_two_processes_stop_together_and_resume_exactly(data, tmp_path):
    options = FAST | {"processes": 2, "epochs": 3, "mixer": "ramix"}
    with subprocess.Popen(
        command("train", data, "--out", tmp_path / "a", **options), stdout=subprocess.PIPE, text=True
    ) as child:
        assert any("epoch 1/" in line for line in child.stdout)
        child.terminate()
        child.stdout.read()
    assert child.returncode == 130 and not (tmp_path / "a/metrics.json").exists()
    assert_same_weights(*(train(data, tmp_path / name, **options).folder for name in "ab"))


def test_an_error_in_the_processes_reaches_the_user(data, tmp_path):
    with pytest.raises(UserError, match=r"^classes: 'pink' matches 0 classes[^\n]*$"):
        train(data, tmp_path, **FAST, processes=2, classes="pink")
