import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from helpers import FAST, TINY
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from fgvc_nb.analysis.train import train
from fgvc_nb.data.batches import training_batches
from fgvc_nb.data.store import PixelStore
from fgvc_nb.models.registry import METHODS, build_model
from fgvc_nb.recipes import configure
from fgvc_nb.training.learner import Learner, schedule, windows
from fgvc_nb.training.machine import pick_machine

SGD = {"backbone": TINY, "image_size": 64, "optimizer": "sgd", "lr": 0.01, "warmup_steps": 0}


def batch(count=5):
    return 255 * torch.rand(count, 3, 64, 64, generator=torch.Generator().manual_seed(0)), torch.arange(count) % 3


def learner(**options):
    return Learner(build_model(configure(**SGD | options), 3), pick_machine("cpu", "float32"), 10)


def test_the_schedule_is_torchs_warm_up_and_cosine():
    optimizer, rates, kinds = torch.optim.SGD([torch.zeros(1)], lr=1), [], torch.optim.lr_scheduler
    both = [kinds.LinearLR(optimizer, 1 / 5, total_iters=4), kinds.CosineAnnealingLR(optimizer, 25)]
    theirs = kinds.SequentialLR(optimizer, both, [5])
    for _ in range(30):
        rates.append(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
    assert [schedule(step, 30, 5) for step in range(30)] == pytest.approx(rates)


def test_the_papers_steps_are_a_plain_torch_loop():
    ours, (images, labels) = learner(method="vit", recipe="paper"), batch()
    model = copy.deepcopy(ours.model)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
    for step in range(3):
        ours.step(step, images, labels)
        optimizer.param_groups[0]["lr"] = 0.005 * (1 + math.cos(math.pi * step / 10))
        torch.nn.functional.cross_entropy(model(images).logits["layer12"], labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(ours.model.state_dict(), model.state_dict())


@pytest.mark.parametrize("options", [{"method": "mfvt"}, {"amccl": False}, {"method": "acc-vit"}], ids=str)
def test_uneven_pieces_add_up_to_the_batch(options):
    whole, pieces = (learner(**options, accumulate=count) for count in (1, 3))
    for step in range(2):
        terms = [each.step(step, *batch()) | {"accuracy": 0} for each in (whole, pieces)]  # new heads' guesses tie
        torch.testing.assert_close(*terms, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(whole.model.state_dict(), pieces.model.state_dict())


@given(st.integers(1, 12), st.integers(0, 1000))
def test_a_window_is_an_unbroken_square_of_its_own_picture(size, seed):
    images = torch.arange(2 * 144).view(2, 1, 12, 12)
    for i, window in enumerate(windows(images, size, np.random.default_rng(seed))):
        top, left = divmod(int(window.min()) - 144 * i, 12)
        assert window.shape == (1, size, size) and torch.equal(
            window, images[i, :, top : top + size, left : left + size]
        )


@pytest.mark.parametrize("method", METHODS)
def test_a_step_reads_nothing_back_from_the_device(method):
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.overloadpacket.__name__)
            return function(*args, **(kwargs or {}))

    ours = learner(method=method, optimizer="adamw", mixer="patchmix" if method == "acc-vit" else "ramix")
    with Watch():
        ours.step(0, *batch())
    assert "_fused_adamw_" in seen and not seen & {"_local_scalar_dense", "nonzero", "masked_select", "equal"}


@pytest.mark.parametrize("method", METHODS)
def test_the_forward_pass_compiles_as_one_graph(method):
    model, (images, _) = learner(method=method).model, batch()
    ours = torch.compile(model, backend="eager", fullgraph=True)(images, "last")
    torch.testing.assert_close(ours.features.cls, model(images, "last").features.cls)


@pytest.mark.parametrize("method", METHODS)
def test_the_forward_pass_and_the_loss_compile_with_no_graph_break(method, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    both = (learner(method=method, compile=on) for on in (False, True))
    plain, compiled = ([each.step(n, *batch()) for n in range(2)] for each in both)  # the heads start at zero
    torch.testing.assert_close(compiled, plain)


def test_quick_trains_the_backbone_and_every_module(run):
    fresh, trained = build_model(run.config, 3).state_dict(), run.model().state_dict()
    still = [name for name in fresh if torch.equal(fresh[name], trained[name])]
    assert sorted(still) == [f"backbone.{name}" for name in ("mean", "norm.bias", "norm.weight", "std")]


def test_rewinding_gives_the_mean_of_the_first_and_last_weights(data, tmp_path):
    options = FAST | {"method": "vit", "probe_images": 0}
    last, half = (train(data, tmp_path / str(share), **options, rewind=share).model() for share in (0, 0.5))
    first = build_model(half.config, 3)
    for a, b, mean in zip(first.parameters(), last.parameters(), half.parameters(), strict=True):
        torch.testing.assert_close(mean, (a + b) / 2, atol=1e-7, rtol=1e-6)


def test_an_epoch_shows_every_picture_with_its_label_whatever_is_cached(data):
    paths, seen = [f"train/{name}/{i}.png" for name in ("red", "green", "blue") for i in range(8)], []
    for scratch, threads in ((4, 1), (0, 3), (1e-4, 2)):
        with PixelStore(data, configure(**FAST, scratch_gb=scratch, threads=threads)) as store:
            seen.append(list(training_batches(store, paths, torch.arange(24), range(6))))
    torch.testing.assert_close(seen[1:], [seen[0]] * 2)
    images, rows = (torch.cat(part) for part in zip(*seen[0], strict=True))
    assert sorted(rows[:24].tolist()) == sorted(rows[24:].tolist()) == list(range(24)) != rows[:24].tolist()
    assert torch.equal(images.float().mean((2, 3)).argmax(1), rows // 8)


def test_a_backbone_with_patches_of_14_trains(data, tmp_path):
    options = FAST | {"backbone": "vit_small_patch14_dinov2.lvd142m", "image_size": 98}
    assert train(data, tmp_path, **options).metrics["test"]["top1"] == 1
