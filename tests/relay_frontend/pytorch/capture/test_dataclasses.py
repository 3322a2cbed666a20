import dataclasses
import subprocess

import pytest
import sympy
import torch
from torch import nn
from torch.export import Dim, ShapesCollection
from torch.utils import _pytree as pytree

import relay_frontend as relay
from relay_frontend.pytorch.capture.program import capture
from relay_frontend.pytorch.summary import summarize
from tests.helpers import python_running


@dataclasses.dataclass(frozen=True, slots=True)
class Camera:
    focal: torch.Tensor
    name: str = "left"


@dataclasses.dataclass
class Batch:
    pixels: torch.Tensor
    cameras: list[Camera]
    mask: torch.Tensor | None = None

    def scaled(self):
        return self.pixels * self.cameras[0].focal


@dataclasses.dataclass
class Result:
    depth: torch.Tensor
    parts: dict
    gain: dataclasses.InitVar[float]
    _total: torch.Tensor = dataclasses.field(init=False)

    def __post_init__(self, gain):
        self.depth = self.depth * gain
        self._total = self.depth.sum()
        self.peak = self.depth.abs()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)
        self.calls = 0

    def forward(self, batch):
        assert type(batch) is Batch
        self.calls += 1
        return Result(self.head(batch.scaled()), {"camera": Camera(batch.cameras[0].focal + 1)}, 2)


def batch(rows):
    return Batch(torch.randn(rows, 3), [Camera(torch.rand(3))])


def test_they_go_in_and_come_out_also_of_a_saved_model(tmp_path):
    net, known = Net().requires_grad_(False), set(pytree.SUPPORTED_NODES)
    model = relay.compile(net, (batch(4),), dynamic_shapes=({"pixels": {0: Dim("n")}},))
    assert [info.name for info in model.inputs] == ["batch_pixels", "batch_cameras_0_focal"]
    assert {Batch, Camera, Result}.isdisjoint(pytree.SUPPORTED_NODES)
    assert all(kind.__module__.startswith("torch") for kind in set(pytree.SUPPORTED_NODES) - known)
    model.save(tmp_path / "model.tvm")
    given = batch(7)
    for ours in (model(given), relay.load(tmp_path / "model.tvm")(batch=given)):
        theirs = net(given)
        assert type(ours) is Result and type(ours.parts["camera"]) is Camera
        for name in ("depth", "_total", "peak"):
            torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))
    script = f"""
        import numpy as np
        import relay_frontend as relay
        camera = dict(focal=np.ones(3, "float32"), name="left")
        given = dict(pixels=np.ones((5, 3), "float32"), cameras=[camera], mask=None)
        result = relay.load({str(tmp_path / "model.tvm")!r})(given)
        assert result["depth"].shape == (5, 2) and result["parts"]["camera"]["focal"][0] == 2
    """
    subprocess.run(python_running(script, without=["torch"]), check=True)


def test_verify_takes_them():
    assert relay.verify(Net(), example_kwargs={"batch": batch(2)}).ok


def test_a_class_that_is_local_to_a_function_comes_back():
    @dataclasses.dataclass
    class Local:
        x: torch.Tensor

    model = relay.compile(lambda given: Local(given.x + 1), (Local(torch.ones(2).numpy()),))
    assert model(Local(torch.zeros(1).expand(2))).x.tolist() == [1, 1]


def test_each_spelling_of_their_dynamic_shapes():
    given, rows = batch(4), {0: Dim("n")}
    collection = ShapesCollection()
    collection[given.pixels] = rows
    for shapes in (([rows, None],), {"batch": Batch(rows, [Camera(None, None)])}, collection):
        assert capture(Net(), (given,), None, shapes).declared[:2] == [rows, {}]
    with pytest.raises(ValueError, match=r"a Batch by its fields \(pixels, cameras, mask\)"):
        capture(Net(), (given,), None, ({"pixel": rows},))


def test_shapes_and_summaries_hand_the_model_its_dataclasses():
    def function(batch):
        return Camera(batch.scaled().sum(1), batch.cameras[0].name)

    rows = sympy.Symbol("rows")
    shapes = relay.output_shape_for(function, Batch((rows, 3), [Camera((1,))]))
    assert shapes == {"focal": (rows,), "name": "left"}
    summary = summarize(function, (Batch(torch.ones(2, 3), [Camera(torch.ones(1))]),))
    assert summary.total.output["focal"] == (2,) and summary.obstacle is None
