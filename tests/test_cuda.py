"""These need a GPU, and are skipped without one."""

import pytest
import torch
from helpers import FAST, TINY, class_folders, weights

from fgvc_nb.analysis.explain import explain
from fgvc_nb.analysis.predict import predict
from fgvc_nb.analysis.train import train
from fgvc_nb.models.registry import METHODS, build_model
from fgvc_nb.recipes import configure
from fgvc_nb.training import loop
from fgvc_nb.training.inference import predicting
from fgvc_nb.training.learner import Learner
from fgvc_nb.training.machine import pick_machine

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
each_method = pytest.mark.parametrize("method", METHODS)
# SGD, because AdamW turns rounding in a gradient near zero into a whole step.
SMALL = {"backbone": TINY, "image_size": 96, "batch_size": 10, "optimizer": "sgd", "lr": 1e-3, "warmup_steps": 0}
VARIANTS = [{"method": method} for method in METHODS] + [
    {"reading": "printed"},
    {"ctra_form": "pairwise", "freqca_gate": "bands"},
    {"method": "mfvt", "accumulate": 3, "mix_attention": "mean"},
    {"dropout": 0.1},
]


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def batch(config, number):
    size, seeded = config.image_size, torch.Generator().manual_seed(number)
    images = torch.randint(256, (10, 3, size, size), dtype=torch.uint8, generator=seeded)
    return images, torch.randint(5, (10,), generator=seeded)


def learner_for(device="cuda", precision="float32", **options):
    machine = pick_machine(device, precision)
    return Learner(build_model(configure(**options), 200).to(machine.device), machine, 10)


def steps(learner, numbers):
    return [learner.step(number, *batch(learner.config, number)) for number in numbers]


def assert_learn_alike(one, other, count, tolerance):
    """The figures of every step agree, and so does the change in the weights, relative to its length."""
    start = torch.nn.utils.parameters_to_vector(one.parameters).detach().cpu()
    figures = [steps(learner, range(count)) for learner in (one, other)]
    torch.testing.assert_close(*figures, atol=tolerance, rtol=tolerance, check_device=False)
    a, b = (torch.nn.utils.parameters_to_vector(learner.parameters).detach().cpu() - start for learner in (one, other))
    assert (a - b).norm() < tolerance * a.norm()


@each_method
@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_a_run_made_on_a_gpu_predicts_on_a_cpu(data, tmp_path, method, precision):
    run = train(data, tmp_path, **FAST | {"precision": precision, "epochs": 2}, method=method, device="cuda")
    assert run.metrics["test"]["top1"] == 1
    assert {row["label"] for row in predict(run, data / "test/red", device="cpu").results} == {"red"}


def test_a_run_made_on_a_cpu_predicts_and_explains_alike_on_a_gpu(run, data, tmp_path):
    options = {"precision": "float32", "batch_size": 2}
    expected = predict(run, data / "test", device="cpu", **options).results
    explained = explain(run, data / "test", tmp_path / "why", device="cuda", **options)
    for found in (predict(run, data / "test", device="cuda", **options), explained):
        assert [row["label"] for row in found.results] == [row["label"] for row in expected]
        assert [row["distance"] for row in found.results] == pytest.approx([r["distance"] for r in expected], abs=1e-3)


def test_a_broken_run_resumes_on_a_gpu(data, tmp_path, monkeypatch):
    options, save = FAST | {"epochs": 4, "device": "cuda", "optimizer": "sgd", "lr": 1e-3}, loop.save_checkpoint

    def save_and_fail(path, learner, progress):
        save(path, learner, progress)
        if progress.step == 6:
            raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(loop, "save_checkpoint", save_and_fail)
        train(data, tmp_path / "broken", **options, probe_images=0, calibration_share=0, checkpoint_minutes=0)
    for name in ("broken", "whole"):
        train(data, tmp_path / name, **options, probe_images=0, calibration_share=0)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=1e-5, rtol=1e-4)


@each_method
def test_a_gpu_learns_what_a_cpu_does(method):
    assert_learn_alike(*(learner_for(device, **SMALL, method=method) for device in ("cpu", "cuda")), 4, 1e-2)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_replayed_steps_equal_plain_ones(options):
    plain, replayed = (learner_for(**SMALL | options, cuda_graphs=on) for on in (False, True))
    assert_learn_alike(plain, replayed, 10, 1e-2)  # mixing ends after 5
    assert replayed.replay.recording and not plain.replay.recording


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_replayed_predictions_equal_plain_ones_and_are_not_overwritten(options):
    learner = learner_for(precision="auto", **SMALL | options, cuda_graphs=True)
    steps(learner, range(2))
    model, machine = learner.model, learner.machine
    batches = [machine.put(batch(model.config, n)[0][:count]) for n, count in enumerate([10] * 5 + [3])]
    with predicting(model, machine):
        found = [model(images, "last") for images in batches]
    with torch.no_grad(), machine.autocast():
        for output, images in zip(found, batches, strict=True):
            expected = model(images, "last")
            torch.testing.assert_close(output.inputs, expected.inputs, atol=1e-3, rtol=1e-3)
            torch.testing.assert_close(output.features.attention, expected.features.attention)


def test_validating_between_epochs_disturbs_no_step_and_leaks_no_memory():
    plain, replayed = (learner_for(**SMALL, cuda_graphs=on) for on in (False, True))
    held = []
    for epoch in ([0, 1, 2], [3], [4], [5], [6], [7, 8]):
        torch.testing.assert_close(steps(plain, epoch), steps(replayed, epoch), atol=1e-2, rtol=1e-2)
        replayed.replay.release()
        with predicting(replayed.model, replayed.machine):
            for number in range(4):
                replayed.model(replayed.machine.put(batch(replayed.config, number)[0]))
        torch.cuda.empty_cache()
        held.append(torch.cuda.memory_reserved())
    assert held[-1] <= held[1]


@each_method
@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_a_step_never_waits_for_the_gpu(method, cuda_graphs):
    learner = learner_for(precision="auto", **SMALL, method=method, cuda_graphs=cuda_graphs)
    steps(learner, range(3))
    torch.cuda.set_sync_debug_mode("error")
    try:
        (terms,) = steps(learner, [3])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(term.isfinite() for term in terms.values())


@each_method
def test_compiled_and_replayed_steps_equal_plain_ones_with_no_graph_break(method):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    plain, compiled = (learner_for(**SMALL, method=method, compile=on, cuda_graphs=on) for on in (False, True))
    assert_learn_alike(plain, compiled, 4, 1e-2)
    assert compiled.replay.recording
    counters = torch._dynamo.utils.counters
    assert counters["stats"]["unique_graphs"] and not counters["graph_break"]


@pytest.mark.parametrize("method", ["fram", "mfvt", "vit"])
def test_the_papers_batch_fits_in_4_gib(method, tmp_path):
    """A whole run, with enough batches to record both the steps and the validation."""
    data = class_folders(tmp_path / "data", dict.fromkeys(("red", "green", "blue"), 40))
    options = {"recipe": "paper", "batch_size": 10, "epochs": 2, "val_share": 0.4}
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4 * 2**30 / torch.cuda.mem_get_info()[1])
    try:
        run = train(data, tmp_path / "run", method=method, device="cuda", **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert run.metrics["steps"] >= 8 and run.metrics["val"]["n"] >= 30
