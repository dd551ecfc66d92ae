"""Started by torchrun: train, and leave what this process saw and ended with."""

import json
import os
import sys
from pathlib import Path

from safetensors.torch import save_file

from fgvc_nb.analysis.train import train
from fgvc_nb.training.loop import Loop
from fgvc_nb.training.mixing import Mixer

data, out, options = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
run, targets, mixes = Loop.run, Mixer.targets, []


def watched_run(self, *arguments):
    memory = run(self, *arguments)
    save_file(self.model.state_dict(), out / f"rank{os.environ['RANK']}.safetensors")
    return memory


def watched_targets(self, mixed, *arguments):
    found = targets(self, mixed, *arguments)
    mixes.extend(zip(mixed.images.mean((2, 3)).tolist(), found.soft.tolist(), strict=True))
    return found


Loop.run, Mixer.targets = watched_run, watched_targets
train(data, out / "run", **options)
(out / f"rank{os.environ['RANK']}.json").write_text(json.dumps(mixes))
