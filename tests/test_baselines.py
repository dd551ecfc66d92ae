"""ACC-ViT, TransFG and FFVT against timm's blocks, full matrix products and loops."""

import copy

import numpy as np
import plain
import pytest
import timm
import torch
from helpers import FAST, TINY, assert_same_weights
from hypothesis import given
from hypothesis import strategies as st
from plain import array
from scipy.special import softmax
from test_methods import trained

from fgvc_nb.analysis.train import train
from fgvc_nb.layers.backbone import Backbone
from fgvc_nb.layers.pretrained import load_vit
from fgvc_nb.models.baselines import rollout
from fgvc_nb.models.method import Targets
from fgvc_nb.models.registry import METHODS
from fgvc_nb.recipes import RECIPES, configure
from fgvc_nb.training.learner import Learner, parameter_groups
from fgvc_nb.training.machine import pick_machine
from fgvc_nb.training.mixing import Mixer
from fgvc_nb.training.patchmix import patch_mix

IMAGES, LABELS = 255 * torch.rand(3, 3, 80, 80, generator=torch.Generator().manual_seed(0)), [2, 0, 2]


@torch.no_grad()
def layers(model, image):
    """Each layer's output and attention logits."""
    vit = model.backbone.vit
    z = vit._pos_embed(vit.patch_embed(image[None] / 127.5 - 1))
    for block in vit.blocks:
        q, k, _ = array(block.attn.qkv(block.norm1(z)))[0].reshape(-1, 3, 3, 64).transpose(1, 2, 0, 3)
        z = block(z)
        yield array(z[0]), q @ k.transpose(0, 2, 1) / 8


def last(model, tokens):
    return array(model.block(torch.tensor(np.array(tokens)).float()[None]))[0, 0]


def assert_gives(model, loss, answers):
    output = model(IMAGES)
    assert sum(model.losses(output, Targets.plain(torch.tensor(LABELS), 4)).values()).item() == pytest.approx(
        loss, 1e-3
    )
    np.testing.assert_allclose(array(model.predict(output)), answers, atol=1e-4)


def test_acc_vit():
    model, loss, answers = trained(80, method="acc-vit"), 0, []
    torch.testing.assert_close(model.block.state_dict(), model.backbone.vit.blocks[11].state_dict())
    for image, label in zip(IMAGES, LABELS, strict=True):
        z, logits = zip(*layers(model, image), strict=True)
        product = np.eye(26)
        for layer in logits:
            product = (softmax(layer, -1).mean(0) + np.eye(26)) / 2 @ product
        parts = last(model, [z[10][0], *z[10][1 + np.argsort(-product[0, 1:])[:5]]])
        inputs = [z[9][0], z[10][0], z[11][0], parts]
        p = [plain.head(x, head, True) for x, head in zip(inputs, model.heads.each.values(), strict=True)]
        loss -= sum(np.log(each[label]) for each in p) / 3
        answers.append(softmax(np.dot([0.1, 0.1, 0.4, 0.4], np.log(p))))
    assert_gives(model, loss, answers)


def test_transfg():
    model, loss, answers, features = trained(80, method="transfg"), 0, [], []
    head = model.heads.each["parts"]
    for image, label in zip(IMAGES, LABELS, strict=True):
        z, logits = zip(*layers(model, image), strict=True)
        best = [
            1 + np.linalg.multi_dot([softmax(each[h], -1) for each in logits[::-1]])[0, 1:].argmax() for h in range(3)
        ]
        token = last(model, z[-1][[0, *best]])
        answers.append(plain.head(token, head, True))
        features.append(array(head.norm(torch.tensor(token).float())))
        loss -= np.log(answers[-1][label]) / 3
    for a, i in zip(features, LABELS, strict=True):
        for b, j in zip(features, LABELS, strict=True):
            cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
            loss += (1 - cosine if i == j else max(0, cosine - 0.4)) / 9
    assert len(z) == 11
    assert_gives(model, loss, answers)


def test_ffvt():
    model, answers = trained(80, method="ffvt"), []
    for image in IMAGES:
        kept = []
        for z, logits in layers(model, image):
            score = softmax(logits, 2)[:, 0].mean(0) * softmax(logits, 1)[:, :, 0].mean(0)
            kept.extend(z[np.argsort(-score)[:12]])
        answers.append(plain.head(last(model, [z[0], *kept]), model.heads.each["parts"], True))
    assert len(kept) == 132
    assert_gives(model, -np.log(np.array(answers)[range(3), LABELS]).mean(), answers)


@given(st.integers(1, 4), st.integers(2, 7), st.integers(0, 99))
def test_patch_mixing_is_the_loop(count, side, seed):
    rng = np.random.default_rng(seed)
    images, scores = rng.random((count, 3, 10, 10), np.float32), rng.random((count, side, side)) + 0.01
    clean = Mixer(configure(), 4).mix(torch.tensor(images), torch.arange(count), rng)
    mixed = patch_mix(clean, torch.tensor(scores))
    fine = [np.kron(each, np.ones((4, 4))) for each in scores]
    mass = [
        np.array([f[y * side : (y + 1) * side, x * side : (x + 1) * side].sum() for y, x in np.ndindex(4, 4)])
        for f in fine
    ]
    if min(np.diff(np.sort(each)).min() for each in mass) < 1e-9:  # tied cells may come in any order
        return
    for i in range(count):
        expected, own, other = images[i].copy(), np.argsort(mass[i]), np.argsort(mass[i - 1])
        for low, high in zip(own[:8], other[8:], strict=True):
            (y, x), (v, u) = 2 * np.array(divmod(low, 4)), 2 * np.array(divmod(high, 4))
            expected[:, y : y + 2, x : x + 2] = images[i - 1][:, v : v + 2, u : u + 2]
        np.testing.assert_array_equal(mixed.images[i], expected)
        shares = [mass[i - 1][other[8:]].sum() / mass[i - 1].sum(), mass[i][own[8:]].sum() / mass[i].sum()]
        np.testing.assert_allclose(mixed.weights[i], shares)
        assert mixed.partners[i] == (i - 1) % count


def test_acc_vits_step_adds_a_clean_and_a_mixed_pass():
    model, labels = trained(80, method="acc-vit", recipe="paper", backbone=TINY, dropout=0), torch.tensor(LABELS)
    theirs, eye = copy.deepcopy(model), torch.eye(4)
    Learner(model, pick_machine("cpu", "float32"), 10).step(0, IMAGES, labels)
    clean = theirs(IMAGES)
    mixed = patch_mix(Mixer(model.config, 4).mix(IMAGES, labels, None), rollout(clean.features))
    soft = mixed.weights[:, :1] * eye[labels.roll(1)] + mixed.weights[:, 1:] * eye[labels]
    passes = ((clean, eye[labels]), (theirs(mixed.images), soft))
    sum(torch.nn.functional.cross_entropy(z, y) for output, y in passes for z in output.logits.values()).backward()
    torch.optim.SGD(theirs.parameters(), 3e-4, weight_decay=5e-4).step()
    torch.testing.assert_close(model.state_dict(), theirs.state_dict(), atol=1e-6, rtol=1e-5)


def test_on_dogs_acc_vits_light_heads_learn_100_times_as_fast():
    config = configure("dogs", method="acc-vit", recipe="paper", backbone=TINY, image_size=48)
    model = METHODS["acc-vit"](Backbone(TINY, 48), 3, config)
    rates = {id(p): group["lr"] for group in parameter_groups(model, config) for p in group["params"]}
    assert [rates[id(head.linear.weight)] for head in model.heads.each.values()] == pytest.approx(
        [0.03, 0.03, 3e-4, 3e-4]
    )


@torch.no_grad()
def test_overlapping_patches_are_timm_with_a_smaller_stride():
    ours, vit = Backbone(TINY, 64, overlap=True), load_vit(TINY, 64)
    vit.patch_embed.proj.stride = (12, 12)
    vit.pos_embed.data = timm.layers.resample_abs_pos_embed(vit.pos_embed, [5, 5])
    images = IMAGES[..., :64, :64]
    torch.testing.assert_close(
        ours.norm(ours(images).patches), vit.forward_features(images / 127.5 - 1)[:, 1:], atol=1e-3, rtol=0
    )
    assert Backbone(TINY, 448, pretrained=False, overlap=True).side ** 2 == 1369


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("method", ["acc-vit", "transfg", "ffvt"])
def test_a_baseline_trains_repeatably_and_loads(data, tmp_path, method, recipe):
    options = FAST | {"method": method, "recipe": recipe, "overlap": method == "transfg", "image_size": 64}
    first, second = (train(data, tmp_path / name, **options) for name in "ab")
    assert_same_weights(first.folder, second.folder)
    assert first.model().predict(first.model()(IMAGES[..., :64, :64])).std(0).max() > 0
    assert recipe == "paper" or first.metrics["test"]["top1"] == 1
