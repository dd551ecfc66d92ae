"""These need a GPU, and are skipped without one."""

import pytest
import torch
from helpers import FAST, TINY

from fgvc_nb.analysis.predict import predict
from fgvc_nb.analysis.train import train
from fgvc_nb.models.registry import METHODS, build_model
from fgvc_nb.recipes import configure
from fgvc_nb.training.learner import Learner
from fgvc_nb.training.machine import pick_machine

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.parametrize("method", METHODS),
]


def stepper(config, precision="auto"):
    machine, size = pick_machine("cuda", precision), config.image_size
    learner = Learner(build_model(config, 200).to(machine.device), machine, 10)
    images = torch.randint(256, (10, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return lambda step: learner.step(step, images, torch.arange(10))


@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_a_run_made_on_a_gpu_predicts_on_a_cpu(data, tmp_path, method, precision):
    run = train(data, tmp_path, **FAST | {"precision": precision}, method=method, device="cuda")
    assert run.metrics["test"]["top1"] == 1
    assert {row["label"] for row in predict(run, data / "test/red", device="cpu").results} == {"red"}


def test_a_step_never_waits_for_the_gpu(method):
    step = stepper(configure(method=method, backbone=TINY))
    step(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = step(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(term.isfinite() for term in terms.values())


def test_compiled_steps_equal_plain_ones(method):
    steps = [stepper(configure(method=method, backbone=TINY, compile=on), "float32") for on in (False, True)]
    for number in range(3):
        torch.testing.assert_close(*(step(number) for step in steps), atol=1e-2, rtol=1e-2)


def test_the_papers_batch_fits_in_4_gib(method):
    step = stepper(configure(method=method, recipe="paper"))
    torch.cuda.reset_peak_memory_stats()
    step(0), step(1)
    assert torch.cuda.max_memory_allocated() < 4 * 2**30
