"""The papers' equations in NumPy and plain loops, for one picture at a time. Nothing here uses the library."""

import cmath
import math

import numpy as np


def array(tensor):
    return tensor.detach().double().numpy()


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def cosine(a, b):
    return a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30)


def layer_norm(x, norm):
    return (x - x.mean()) / math.sqrt(x.var() + norm.eps) * array(norm.weight) + array(norm.bias)


def dft(maps, sign=-1):
    height, width, _ = maps.shape
    out = np.zeros(maps.shape, complex)
    for u, v, h, w in np.ndindex(height, width, height, width):
        out[u, v] += maps[h, w] * cmath.exp(sign * 2j * math.pi * (u * h / height + v * w / width))
    return out


def freqca(maps, w1, w2, form):
    """FRAM-ViT eq. 2–8, with the inverse transform."""
    height, width, channels = maps.shape
    spectrum = dft(maps)
    size = np.sqrt(spectrum.real**2 + spectrum.imag**2)
    f = np.concatenate([size.mean((0, 1)), size.max((0, 1))])
    if form == "printed":
        gate = sigmoid(w2 @ np.maximum(0, w1 @ f))
    else:
        gate = 2 * sigmoid(w2 @ np.maximum(0, w1 @ np.log(1 + f / math.sqrt(height * width))))
    for u, v in np.ndindex(height, width):
        cycles = math.hypot(min(u, height - u) / height, min(v, width - v) / width)
        ring = min(3, int(8 * cycles)) if form == "bands" else 0
        spectrum[u, v] *= gate[ring * channels : (ring + 1) * channels]
    return dft(spectrum, +1).real / (height * width)


def ctra(tokens, module, scale):
    """Eq. 9–12; with a scale, the residual reading."""

    def gate(phi, x):
        hidden = np.maximum(0, array(phi[0].weight) @ x + array(phi[0].bias))
        return sigmoid(array(phi[2].weight) @ hidden + array(phi[2].bias))

    a_g = gate(module.phi_g, sum(tokens) / len(tokens))
    gated = np.array([token * gate(module.phi_l, token) * a_g for token in tokens])
    return gated if scale is None else tokens + scale * gated


def groups(scores, count, printed):
    """Eq. 14: lists of patches."""
    if printed:
        tau = [0, *np.quantile(scores, [(k + 1) / count for k in range(count)])]
        return [[i for i, s in enumerate(scores) if tau[k] < s <= tau[k + 1]] for k in range(count)]
    order = sorted(range(len(scores)), key=lambda i: scores[i])
    cuts = [math.ceil(k * len(order) / count) for k in range(count + 1)]
    return [order[cuts[k] : cuts[k + 1]] for k in range(count)]


def omni_focus(cls, patches, scores, count, printed):
    """Eq. 15."""
    return np.array([cls + sum(patches[i] for i in group) / len(group) for group in groups(scores, count, printed)])


def margin(a, b, form, m0=0.5, gamma=2.0):
    """Eq. 23."""
    sim = cosine(a, b)
    return m0 * {"printed": 1 + math.exp(-gamma * sim), "intended": 1 + math.exp(gamma * (sim - 1)), "fixed": 1}[form]


def amccl(features, labels, centres, form, raw, summed, mu=0.9):
    """Eq. 21–24: both terms. `centres` maps each class seen so far to its centre, and is moved by eq. 22."""
    if not raw:
        features = [f / np.linalg.norm(f) for f in features]
    means = {j: np.mean([f for f, y in zip(features, labels, strict=True) if y == j], axis=0) for j in set(labels)}
    for j, mean in means.items():
        centres.setdefault(j, mean)
    centre = contrast = 0.0
    for f, y in zip(features, labels, strict=True):
        own = np.linalg.norm(f - centres[y])
        hinges = [
            max(0, margin(centres[y], c, form) - np.linalg.norm(f - c) + own) for j, c in centres.items() if j != y
        ]
        centre += own**2 / 2 / len(labels)
        contrast += sum(hinges) / (1 if summed else max(1, len(hinges))) / len(labels)
    for j, mean in means.items():
        centres[j] = mu * centres[j] + (1 - mu) * mean
    return centre, contrast


def head(x, module, normed):
    """Eq. 16 and 18."""
    x = layer_norm(x, module.norm) if normed else x
    return softmax(array(module.linear.weight) @ x + array(module.linear.bias))


def cross_entropy(p, target, binary=False):
    """With `binary`, MFVT eq. 6."""
    return -sum(y * math.log(q) + binary * (1 - y) * math.log(1 - q) for q, y in zip(p, target, strict=True))
