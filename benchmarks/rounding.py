"""What Winograd's rounding does to pretrained networks: `python -m benchmarks.rounding`."""

import copy

import numpy as np
import skimage.data
import torch
from PIL import Image
from tabulate import tabulate

import relay_frontend as relay
from relay_frontend.pytorch.sources import load_source
from relay_frontend.pytorch.verify.compare import relative_error

_MODELS = {"timm:resnet18.a1_in1k": (224, 896), "timm:resnet50.a1_in1k": (224, 896)}
_PHOTOGRAPHS = (skimage.data.astronaut, skimage.data.chelsea, skimage.data.coffee)


@torch.no_grad()
def main() -> None:
    rows = []
    for spec, sides in _MODELS.items():
        source = load_source(spec, pretrained=True)
        module = source.module
        exact = copy.deepcopy(source.module).double()
        crops = [source.preprocessing.apply(Image.fromarray(load())) for load in _PHOTOGRAPHS]
        batch = torch.from_numpy(np.stack(crops)).reshape(len(crops), *crops[0].shape[-3:])
        for side in sides:
            images = torch.nn.functional.interpolate(batch, side, mode="bilinear").split(1)
            wanted = [exact(x.double()) for x in images]
            ours = (relay.compile(module, images[:1], winograd=on) for on in (False, True))
            errors = (max(map(relative_error, map(run, images), wanted)) for run in (module, *ours))
            rows.append([f"{spec}, {side}x{side}", *errors])
    heading = ["model", "PyTorch", "ours, `winograd=False`", "ours"]
    print(tabulate(rows, heading, "github", floatfmt=".0e"))


if __name__ == "__main__":
    main()
