"""Reading a model's file runs none of the code that it carries."""

import io
import json
import os
import pickle
import zipfile

import pytest
import torch
from torch import nn

from relay_frontend.pytorch.sources import load_source


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))
        self.constant = torch.full((1,), 2.0)

    def forward(self, x, *, options):
        if x.shape[0] * x.shape[1] % 7 == 0 or x.shape[0] / x.shape[1] > 9.5:
            raise ValueError("which leaves guards")
        y = nn.functional.interpolate(x[None, None], scale_factor=1.5)[..., ::2]
        return y * self.weight * self.constant * options["gain"], x[x > 0]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def members():
    sizes = {"x": dict.fromkeys((0, 1), torch.export.Dim.AUTO), "options": {"gain": None}}
    inputs = (torch.ones(4, 6),), {"options": {"gain": 3}}
    program = torch.export.export(Net(), *inputs, dynamic_shapes=sizes)
    torch.export.save(program, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def load(members):
    with zipfile.ZipFile("m.pt2", "w") as archive:
        for name, contents in members.items():
            archive.writestr(f"m/{name}", contents)
    return load_source("m.pt2")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_ordinary_file_loads(members):
    source, environment = load(members), dict(os.environ)
    x, kwargs = torch.rand(5, 8), source.example_kwargs
    torch.testing.assert_close(source.module.module()(x, **kwargs), Net()(x, **kwargs))
    assert "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in environment


def with_payload(members, kind, name, contents):
    path = f"data/{kind}/model_{kind}_config.json"
    table = json.loads(members[path])
    next(iter(table["config"].values())).update(path_name=name, use_pickle=True)
    return {path: json.dumps(table), f"data/{kind}/{name}": contents}


def with_graph(members, edit):
    graph = json.loads(members["models/model.json"], object_hook=edit)
    return {"models/model.json": json.dumps(graph)}


def setting(key, value):
    return lambda fields: fields | {key: value} if key in fields else fields


CALL = "__import__('os').mkdir('ran')"
FACTORY = {"default_factory_module": "this", "default_factory_name": "s", "dict_context": []}
NESTING = [1, {"type": "collections.defaultdict", "context": FACTORY, "children_spec": []}]
PICKLE = saved(MakesAFolder())
CHANGES = {
    "inputs": lambda _: {"data/sample_inputs/model.pt": PICKLE},
    "older weights": lambda _: {"data/weights/model.pt": PICKLE},
    "weight": lambda m: with_payload(m, "weights", "weight_9", PICKLE),
    "constant": lambda m: with_payload(m, "constants", "tensor_9", PICKLE),
    "object": lambda m: with_payload(m, "constants", "opaque_obj_0", pickle.dumps(MakesAFolder())),
    "library": lambda _: {"data/aotinductor/model/model.so": b""},
    "size": lambda m: with_graph(m, setting("expr_str", CALL)),
    "quoted size": lambda m: with_graph(m, setting("expr_str", f"Add({CALL!r}, 1)")),
    "guard": lambda m: with_graph(m, setting("guards_code", ["torch.os.mkdir(L['x'])"])),
    "import": lambda m: with_graph(m, setting("out_spec", json.dumps(NESTING))),
}


@pytest.mark.parametrize("place", CHANGES)
def test_code_in_a_pt2_file_is_refused(members, place):
    with pytest.raises(ValueError, match=r"cannot read m\.pt2: it holds .* could run any code"):
        load(members | CHANGES[place](members))
    assert not os.path.exists("ran")


class Writer(nn.Module):
    def forward(self, x):
        return x

    @torch.jit.export
    def __getstate__(self):
        return self.training

    @torch.jit.export
    def __setstate__(self, state: bool):
        self.training = state
        torch.save(torch.ones(1), "ran")


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_that_writes_a_file_is_refused():
    torch.jit.script(Writer()).save("m.pt")
    with pytest.raises(ValueError, match=r"a call of torch\.save"):
        load_source("m.pt")
    assert not os.path.exists("ran")
