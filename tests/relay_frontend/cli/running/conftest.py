import dataclasses

import pytest
import torch

import relay_frontend as relay
from relay_frontend.runtime.model import Model, runner_of
from relay_frontend.vision.preprocessing import Preprocessing
from tests.relay_frontend.cli.running.samples import COLOURS
from tests.relay_frontend.cli.test_detections import Bright


class Traced(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def maps(x):
    """Each pixel's strongest colour, and then what is no map of the image."""
    return {"out": x[:, :, ::2, ::2], "tokens": x.reshape(1, 8, -1), "log": x[:, :, 0, 0].log()}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def save(name, model, **described):
        Model(dataclasses.replace(runner_of(model).artifact, **described)).save(folder / name)

    def compiled(function, example, *free):
        axes = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
        return relay.compile(Traced(function).eval(), (example,), dynamic_shapes=(axes,))

    colours = compiled(lambda x: x.mean((2, 3)), torch.ones(1, 3, 8, 8))
    save("colours.tvm", colours, preprocessing=Preprocessing((8, 8)), labels=COLOURS)
    save("unnamed.tvm", colours, preprocessing=Preprocessing((8, 8)))
    save("arrays.tvm", colours)
    cropping = Preprocessing(32, "nearest", (32, 32))
    save(
        "maps.tvm", compiled(maps, torch.ones(1, 3, 32, 32)), preprocessing=cropping, labels=COLOURS
    )
    upscaler = compiled(lambda x: (-x).repeat_interleave(2, 3), torch.ones(1, 3, 8, 9), 2, 3)
    save("negative.tvm", upscaler, preprocessing=Preprocessing(mean=(0.5,) * 3, std=(0.5,) * 3))
    frame = torch.ones(9, 7, 3, dtype=torch.uint8)
    save("blue.tvm", compiled(lambda x: x[:, :, 0].float(), frame, 0, 1), frames="bgr")
    lamps = compiled(Bright(), torch.ones(3, 80, 50))
    save("lamps.tvm", lamps, labels=Bright.class_names)
    return folder


@pytest.fixture(autouse=True)
def among_models(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for model in models.iterdir():
        (tmp_path / model.name).symlink_to(model)
