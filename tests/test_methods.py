"""Whole methods against timm's blocks with the plain equations between them."""

import itertools
from contextlib import ExitStack

import numpy as np
import plain
import pytest
import torch
from helpers import TINY
from plain import array
from torch.utils._python_dispatch import TorchDispatchMode

from fgvc_nb.layers.backbone import Backbone
from fgvc_nb.models.method import Targets
from fgvc_nb.models.registry import build_model
from fgvc_nb.recipes import configure
from fgvc_nb.training.inference import packing, predicting
from fgvc_nb.training.learner import Learner
from fgvc_nb.training.machine import pick_machine


def trained(size=48, classes=4, **options):
    """A model whose new layers have left zero, as after some training."""
    model = build_model(configure(**{"backbone": TINY, "image_size": size} | options), classes)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith(("w2.weight", "linear.weight", "linear.bias")):
            torch.nn.init.normal_(parameter, std=0.02)
    return model


def through_timm(model, image, before=lambda layer, z: z, after=lambda layer, z: z):
    """Each layer's tokens, and the last attention matrix."""
    vit, outputs, matrices = model.backbone.vit, {}, []
    vit.blocks[-1].attn.fused_attn = False
    vit.blocks[-1].attn.attn_drop.register_forward_hook(lambda _, __, out: matrices.append(array(out[0])))
    z = array(vit._pos_embed(vit.patch_embed(image[None] / 127.5 - 1))[0])
    for layer, block in enumerate(vit.blocks, start=1):
        z = outputs[layer] = after(layer, array(block(torch.tensor(before(layer, z)).float()[None])[0]))
    return outputs, matrices[0]


@pytest.mark.parametrize("reading", ["default", "printed"])
@pytest.mark.parametrize("batch", [1, 3])
def test_fram_vit_is_equation_26(reading, batch):
    model, printed = trained(reading=reading), reading == "printed"  # 9 patches, which 4 does not divide
    images, labels = 255 * torch.rand(batch, 3, 48, 48), [2, 0, 2][:batch]

    def before(layer, z):
        return plain.ctra(z, model.ctra[str(layer)], None if printed else 0.1) if layer in (6, 9, 12) else z

    def after(layer, z):
        if layer in (3, 6, 9):
            w1, w2 = map(array, model.freqca[str(layer)].parameters())
            z[1:] = plain.freqca(z[1:].reshape(3, 3, -1), w1, w2, "printed" if printed else "identity").reshape(9, -1)
        return z

    loss, answers, features = 0.0, [], []
    for image, label in zip(images, labels, strict=True):
        z, attention = through_timm(model, image, before, after)
        focus = plain.omni_focus(z[12][0], z[12][1:], attention[:, 0, 1:].mean(0), 4, printed)
        inputs = [z[10][0], z[11][0], z[12][0], *focus]
        p = [plain.head(x, head, not printed) for x, head in zip(inputs, model.heads.each.values(), strict=True)]
        loss += np.dot([0.3, 0.3, 0.4, 0.1, 0.1, 0.4, 0.4], [-np.log(each[label]) for each in p]) / batch
        vote = np.dot([0.3, 0.3, 0.4, *([0.2, 0.2, 0.8, 0.8] if printed else [0.1, 0.1, 0.4, 0.4])], p)
        answers.append(vote / vote.sum())
        features.append(z[12][0])
    centres = {j: np.zeros(192) for j in range(4)} if printed else {}
    loss += 0.05 * sum(plain.amccl(features, labels, centres, "printed" if printed else "intended", printed, printed))

    output = model(images)
    ours = sum(model.losses(output, Targets.plain(torch.tensor(labels), 4)).values())
    assert ours.item() == pytest.approx(loss, rel=1e-3)
    np.testing.assert_allclose(array(model.predict(output)), answers, atol=1e-4)


@pytest.mark.parametrize("reading", ["default", "printed"])
@pytest.mark.parametrize("stages", [(4, 3, 2), (4,), (4, 3, 2, 1), (3, 1)])
def test_mfvt_is_equation_7(reading, stages):
    model, printed = trained(method="mfvt", reading=reading, stages=stages), reading == "printed"
    images, soft = 255 * torch.rand(3, 3, 48, 48), torch.rand(3, 4).softmax(1)
    weights, loss, answers = [{4: 1, 3: 1, 2: 0.5, 1: 0.5}[stage] for stage in stages], 0.0, []
    for image, target in zip(images, array(soft), strict=True):
        z, level, p = through_timm(model, image)[0], 0, []
        for stage in stages:
            level = level + z[{1: 2, 2: 4, 3: 10, 4: 12}[stage]][0]
            p.append(plain.head(level, model.heads.each[f"P{stage}"], not printed))
        loss += np.average([plain.cross_entropy(each, target, printed) for each in p], weights=weights) / 3
        answers.append(np.average(p, axis=0, weights=None if printed else weights))

    output = model(images)
    ours = sum(model.losses(output, Targets(soft, soft.argmax(1), torch.ones(3).bool())).values())
    assert ours.item() == pytest.approx(loss, rel=1e-3)
    np.testing.assert_allclose(array(model.predict(output)), answers, atol=1e-4)


SWITCHES = [dict.fromkeys(off, False) for off in itertools.combinations(["freqca", "ctra", "aof", "cti", "amccl"], 2)]
FORMS = [{}, {"ctra_form": "pairwise"}, {"freqca_gate": "bands"}, {"method": "mfvt"}, {"method": "vit"}]
FORMS += [{"method": method} for method in ("acc-vit", "transfg", "ffvt")]


@pytest.mark.parametrize("options", SWITCHES + FORMS, ids=str)
def test_every_trainable_weight_gets_a_gradient(options):
    model = trained(**options)
    output = model(255 * torch.rand(3, 3, 48, 48))
    sum(model.losses(output, Targets.plain(torch.tensor([0, 1, 2]), 4)).values()).backward()
    assert [
        name for name, p in model.named_parameters() if p.requires_grad and (p.grad is None or not p.grad.any())
    ] == []
    for name in ("freqca", "ctra", "amccl"):
        if name in options:
            assert not any(key.startswith(name) for key in model.state_dict())


@pytest.mark.parametrize("options", FORMS, ids=str)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_step_on_constant_pictures_stays_finite(options, precision, batch):
    model = trained(**options)
    terms = Learner(model, pick_machine("cpu", precision), 2).step(
        0, torch.zeros(batch, 3, 48, 48), torch.arange(batch)
    )
    assert all(value.isfinite() for value in terms.values())
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


@pytest.mark.parametrize("method", ["fram", "mfvt", "vit"])
@torch.no_grad()
def test_bfloat16_predicts_as_float32_does(method):
    model, images = trained(method=method).eval(), 255 * torch.rand(3, 3, 48, 48)
    with pick_machine("cpu", "bfloat16").autocast():
        half = model.predict(model(images))
    torch.testing.assert_close(half, model.predict(model(images)), atol=0.02, rtol=0)


@pytest.mark.parametrize("method", ["fram", "mfvt"])
@torch.no_grad()
def test_prepared_weights_predict_as_plain_ones_and_are_not_kept(method):
    model, images, machine = trained(method=method), 255 * torch.rand(3, 3, 48, 48), pick_machine("cpu", "bfloat16")

    def read_by_heads():
        return torch.stack(list(model(images).inputs.values()))

    for _ in range(2):
        exact = read_by_heads()
        with machine.autocast():
            rounding = (read_by_heads() - exact).norm()
        with predicting(model, machine):
            assert (read_by_heads() - exact).norm() < 2 * rounding
        model.backbone.vit.blocks[5].mlp.fc1.weight.neg_()


@pytest.mark.parametrize("options", [{}, {"method": "transfg", "overlap": True}], ids=str)
@torch.no_grad()
def test_packed_weights_cut_the_patches_that_the_convolution_does(options):
    model, images = trained(**options), 255 * torch.rand(2, 3, 48, 32)
    exact, grid = model.backbone.embed(images)
    with predicting(model, pick_machine("cpu", "bfloat16")):
        packed, same = model.backbone.embed(images)
    assert same == grid and (packed - exact).norm(dim=-1).max() < 0.02 * exact.norm(dim=-1).min()


def test_packed_weights_give_the_gradients_of_plain_ones():
    model, images, machine = trained(method="mfvt"), 255 * torch.rand(3, 3, 48, 48), pick_machine("cpu", "bfloat16")
    model.backbone.vit.blocks[2].attn.qkv.bias = None

    def gradients(*contexts):
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            output = model(images)
        loss = sum(model.losses(output, Targets.plain(torch.arange(3), 4)).values())
        return torch.autograd.grad(loss, list(model.backbone.vit.parameters()))

    ways = gradients(), gradients(machine.autocast()), gradients(machine.autocast(), packing(model, machine))
    for exact, rounded, packed in zip(*ways, strict=True):
        assert (packed - exact).norm() < 3 * (rounded - exact).norm()


@pytest.mark.parametrize(
    "options",
    [{}, {"backbone": "vit_small_patch14_reg4_dinov2.lvd142m", "size": 42}, {"freqca_layers": [12]}, {"dropout": 0.2}],
    ids=str,
)
def test_taking_the_groups_means_early_changes_nothing(options, monkeypatch):
    model, ways = trained(**options), []
    images = 255 * torch.rand(2, 3, *[model.config.image_size] * 2)
    for _ in range(2):
        torch.manual_seed(0)
        output = model(images)
        loss = sum(output.logits[f"group{k}"].square().sum() for k in (1, 4))
        ways.append((output.logits, torch.autograd.grad(loss, list(model.backbone.vit.blocks[-1].parameters()))))
        monkeypatch.setattr(Backbone, "can_average", False)
    torch.testing.assert_close(*ways, atol=1e-3, rtol=1e-3)


def test_a_step_with_5089_classes_builds_nothing_of_their_square():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            sizes.append(out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    learner = Learner(trained(classes=5089), pick_machine("cpu", "float32"), 2)
    with Watch():
        learner.step(0, 255 * torch.rand(4, 3, 48, 48), torch.tensor([0, 17, 5088, 17]))
    assert max(sizes) == 5089 * 192  # a head's weights, or the centres
