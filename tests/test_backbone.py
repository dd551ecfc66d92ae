"""Our wrapper, and each of its short cuts, against timm."""

import pytest
import timm
import torch
from helpers import TINY
from torch.utils.flop_counter import FlopCounterMode

from fgvc_nb.layers import recomputing
from fgvc_nb.layers.backbone import Backbone, Inserts, attend
from fgvc_nb.layers.patches import cut
from fgvc_nb.settings import load_settings


def stock(backbone, name, size):
    """timm's own model with the backbone's weights."""
    model = timm.create_model(name, img_size=size, num_classes=0).eval()
    model.load_state_dict(backbone.vit.state_dict(), strict=False)
    model.norm = torch.nn.Identity()
    return model


@pytest.mark.parametrize("size", [224, 448])
@torch.no_grad()
def test_pretrained_features_equal_timms(size):
    cache = load_settings().cache / "weights"
    theirs = timm.create_model(TINY, pretrained=True, img_size=size, cache_dir=cache).eval()
    ours, images = Backbone(TINY, size).eval(), 255 * torch.rand(1, 3, size, size)
    found, expected = ours(images), theirs.forward_features(images / 127.5 - 1)
    torch.testing.assert_close(ours.norm(found.cls[12]), expected[:, 0], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(ours.norm(found.patches), expected[:, 1:], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "size"),
    [(TINY, 48), ("vit_small_patch14_dinov2", 42), ("vit_small_patch14_reg4_dinov2", 42), ("test_vit", 48)],
)
@torch.no_grad()
def test_taps_and_attention_rows_equal_timms(name, size):
    torch.manual_seed(0)
    ours, images = Backbone(name, size, pretrained=False).eval(), 255 * torch.rand(3, 3, size, size)
    for parameter in ours.vit.parameters():
        torch.nn.init.normal_(parameter, mean=float(parameter.ndim == 1) / 2, std=0.05)
    theirs, outputs, matrices = stock(ours, name, size), [], []
    for block in theirs.blocks:
        block.attn.fused_attn = False
        block.register_forward_hook(lambda _, __, out: outputs.append(out))
        block.attn.attn_drop.register_forward_hook(lambda _, __, out: matrices.append(out))
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    theirs.forward_features((images / 255 - mean) / std)

    prefix = theirs.num_prefix_tokens
    for patches in (True, False):
        found = ours(images, patches=patches, rows="all")
        for layer, (out, matrix) in enumerate(zip(outputs, matrices, strict=True), start=1):
            torch.testing.assert_close(found.cls[layer], out[:, 0], atol=1e-3, rtol=1e-3)
            torch.testing.assert_close(found.attention[layer], matrix[:, :, 0, prefix:], atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(ours(images).patches, outputs[-1][:, prefix:], atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_small_picture_is_timm_on_the_middle_tokens():
    ours, images = Backbone(TINY, 64).eval(), 255 * torch.rand(2, 3, 64, 64)
    tokens = ours.vit._pos_embed(ours.vit.patch_embed(images / 127.5 - 1))
    expected = ours.vit.blocks(tokens[:, [0, 6, 7, 10, 11]])
    found = ours(images[..., 16:48, 16:48])
    assert found.grid == (2, 2)
    torch.testing.assert_close(found.patches, expected[:, 1:], atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_an_attention_bias_reaches_the_class_row():
    bias = torch.zeros(1, 3, 10, 10)
    bias[..., 4] = 100
    found = Backbone(TINY, 48)(255 * torch.rand(1, 3, 48, 48), Inserts(bias={12: lambda _: bias}))
    torch.testing.assert_close(found.attention[12][0, :, 3], torch.ones(3))


@pytest.mark.parametrize("shift", [0, -200, -88, -50, 50, 84, 200])
def test_attention_without_gradients_is_right_however_large_its_logits(shift, monkeypatch):
    monkeypatch.setattr("fgvc_nb.layers.backbone._AMX", False)
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 3, 17, 16).bfloat16()
    q[..., 0], k[..., 0] = 0, 4
    q[1, 2, 5, 0] = shift  # every logit of one row moves by this much
    logits = (q.double() @ k.double().mT / 4).bfloat16().double()
    torch.testing.assert_close(attend(q, k, v).double(), logits.softmax(-1) @ v.double(), atol=0.02, rtol=0.01)


@pytest.mark.parametrize("biased", [False, True])
def test_explicit_attention_equals_the_fused_kernel(biased):
    torch.manual_seed(0)
    qkv, bias = torch.randn(3, 2, 3, 17, 16, requires_grad=True), torch.randn(2, 3, 17, 17) if biased else None
    ours = attend(*qkv.bfloat16(), bias).float()
    theirs = torch.nn.functional.scaled_dot_product_attention(*qkv, bias)
    torch.testing.assert_close(ours, theirs, atol=0.03, rtol=0.03)
    gradients = [torch.autograd.grad(out.square().sum(), qkv)[0] for out in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=0.15, rtol=0.05)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_recomputing_keeps_less_and_repeats_no_product(monkeypatch, dropout):
    """The GPU's way, on the CPU. Dropout could not be repeated, so then everything is kept."""
    backbone, images = Backbone(TINY, 48, dropout=dropout), 255 * torch.rand(2, 3, 48, 48)

    def one_pass():
        torch.manual_seed(0)
        kept = []
        with (
            FlopCounterMode(display=False) as count,
            torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each.numel()) or each, lambda each: each),
        ):
            backbone(images).patches.square().mean().backward()
        gradients = [parameter.grad for parameter in backbone.vit.parameters()]
        backbone.zero_grad()
        return gradients, count.get_total_flops(), kept.count(2 * 10 * 768)  # hidden layers

    plain = one_pass()
    monkeypatch.setattr(recomputing, "_worth_it", lambda tensor: tensor.requires_grad)
    lean = one_pass()
    torch.testing.assert_close(lean[0], plain[0], atol=0, rtol=0)
    assert lean[1] == plain[1]
    assert lean[2] == plain[2] - (0 if dropout else 12)


@pytest.mark.parametrize(("size", "step", "side"), [(16, 16, 48), (16, 12, 50), (14, 14, 45)])
def test_a_linear_layer_on_cut_patches_is_the_convolution(size, step, side):
    torch.manual_seed(0)
    cutter, images = torch.nn.Conv2d(3, 5, size, step), torch.randn(2, 3, side, side + step)
    found = cut(cutter, images) @ cutter.weight.flatten(1).T + cutter.bias
    torch.testing.assert_close(found.movedim(3, 1), cutter(images))
