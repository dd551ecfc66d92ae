import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

ROOT = Path(__file__).parent.parent
NBS = ROOT / "nbs"
TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
FAST = {"backbone": TINY, "image_size": 48, "batch_size": 8, "epochs": 1, "precision": "float32"}
OPTIONS = " ".join(f"{key}={value}" for key, value in FAST.items())


def picture(path, colour=None, size=40):
    """Write noise, seeded by the end of the path, on a ground whose colour comes from the folder's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    named = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
    ground = colour or named.get(path.parent.name, tuple(zlib.crc32(path.parent.name.encode()).to_bytes(4)[:3]))
    noise = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode())).integers(-25, 25, (size, size, 3))
    Image.fromarray((noise + ground).clip(0, 255).astype(np.uint8)).save(path)
    return path


def class_folders(root, sizes):
    for folder, count in sizes.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            picture(root / folder / f"{i}.png")
    return root


def command(*arguments, **options):
    pairs = [f"--set={key}={value}" for key, value in options.items()]
    return [sys.executable, "-m", "fgvc_nb.cli", *map(str, arguments), *pairs]


def shell(arguments, **how):
    return subprocess.run(list(map(str, arguments)), capture_output=True, encoding="utf-8", timeout=900, **how)


def papermill(notebook, output, python=sys.executable, **parameters):
    pairs = [word for name, value in parameters.items() for word in ("-p", name, value)]
    return shell([python, "-m", "papermill", notebook, output, *pairs])


def figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum(any(kind.startswith("image/") for kind in output.get("data", {})) for output in outputs)


def weights(folder):
    return load_file(folder / "model.safetensors")


def assert_same_weights(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


def contents(folder):
    return {file.name: zlib.crc32(file.read_bytes()) for file in folder.iterdir() if file.name != ".lock"}
