"""A file in the wrong place is told what it is, and the command that would work."""

import argparse
import shlex
import shutil
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from torch import nn

from relay_frontend.cli import main

STORED = Path(__file__).parents[2] / "shipping/fixtures/version-2"


def network():
    return nn.Linear(2, 2), torch.ones(1, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    module, x = network()
    state = module.state_dict()
    shutil.copy(STORED / "classifier-x86_64.tvm", folder / "it's.tvm")
    shutil.copy(STORED / "photograph.png", folder / "photo.png")
    shutil.copy(STORED.with_name("version-1") / "tuning.jsonl", folder / "log.jsonl")
    np.savez(folder / "x.npz", x=x.numpy())
    torch.save({"state_dict": state}, folder / "my run.ckpt")
    torch.save(state, folder / "-old.pth", _use_new_zipfile_serialization=False)
    torch.save(module, folder / "whole.pt")
    saved = {"epoch": 1, "arch": "resnet18", "args": argparse.Namespace(), "state_dict": state}
    torch.save(saved, folder / "timm.pth.tar")
    torch.export.save(torch.export.export(module, (x,)), folder / "m.pt2")
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(module, x), folder / "script.pt")
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) {y = Relu(x)}'
    for name in ("m.onnx", "onnx.bin"):
        (folder / name).write_bytes(onnx.parser.parse_model(text).SerializeToString())
    (folder / "lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\nsize 12\n")
    (folder / "vit").mkdir()
    (folder / "vit/config.json").write_text('{"model_type": "vit"}')
    safetensors.torch.save_file(state, folder / "vit/model.safetensors")
    tasks = types.ModuleType("ultralytics.nn.tasks")
    tasks.DetectionModel = type("DetectionModel", (nn.Module,), {"__module__": tasks.__name__})
    packages = dict.fromkeys(("ultralytics", "ultralytics.nn", tasks.__name__), tasks)
    with mock.patch.dict(sys.modules, packages):
        torch.save({"model": tasks.DetectionModel()}, folder / "best.pt")
    return folder


@pytest.fixture
def advice(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def advice(command):
        capsys.readouterr()
        assert main(shlex.split(command)) == 1
        (line,) = capsys.readouterr().err.splitlines()
        what, _, words = line.removeprefix("topi-ext: error: ").rpartition(": ")
        return what, shlex.split(words.removeprefix("topi-ext "))

    return advice


@pytest.mark.parametrize(
    ("command", "kind", "working"),
    [
        ('summary "it\'s.tvm"', "a compiled model", 'inspect "it\'s.tvm"'),
        ('compile "it\'s.tvm" -o o', "a compiled model", 'run "it\'s.tvm" --print-time'),
        ('tune "it\'s.tvm" -o o', "a compiled model", 'run "it\'s.tvm" --print-time'),
        ('verify a:b --weights "it\'s.tvm"', "a compiled model", 'inspect "it\'s.tvm"'),
        (
            "compile 'my run.ckpt' -o o",
            "a checkpoint",
            "compile MODEL --weights 'my run.ckpt' -o o",
        ),
        ("summary -- -old.pth", "a checkpoint", "summary MODEL --weights ./-old.pth"),
        ("verify timm.pth.tar --pret", "a checkp", "verify timm:resnet18 --weights timm.pth.tar"),
        ("summary timm.pth.tar --weights=a:b", "a checkp", "summary a:b --weights timm.pth.tar"),
        ("compile -o best.pt best.pt", "an ultralytics", "compile -o best.pt ultralytics:best.pt"),
        ("summary a:b --weights best.pt", "an ultralytics", "summary ultralytics:best.pt"),
        ("run best.pt", "an ultralytics", "compile ultralytics:best.pt -o best.tvm"),
        ("summary ultralytics:m.onnx", "an ONNX", "summary m.onnx"),
        ("summary vit", "a model of transformers", "summary transformers:vit --pretrained"),
        (
            "summary vit/model.safetensors",
            "a checkpoint",
            "summary transformers:vit --weights vit/model.safetensors",
        ),
        ("summary a:b --weights whole.pt", "a pickled module", "summary a:b --weights STATE.pt"),
        ("compile a:b --wei m.pt2 -o o", "an exported", "compile m.pt2 -o o"),
        ("verify a:b --weights m.onnx", "an ONNX", "verify m.onnx"),
        ("inspect m.onnx", "an ONNX", "summary m.onnx"),
        ("summary onnx.bin", "an ONNX", "mv -n onnx.bin onnx.onnx"),
        ("run script.pt", "a TorchScript", "compile script.pt --input-shapes SHAPES -o script.tvm"),
        ("run lfs.onnx", "a Git LFS pointer", "git -C . lfs pull"),
        ("summary a:b --weights lfs.onnx", "a Git LFS pointer", "git -C . lfs pull"),
        ("inspect log.jsonl", "a tuning log", "log log.jsonl"),
        ("log m.pt2", "an exported", "compile m.pt2 -o m.tvm"),
        ("run x.npz", "a file of arrays", "run FILE.tvm --inputs x.npz"),
        ('run photo.png -i "it\'s.tvm"', "a picture", 'run "it\'s.tvm" --inputs photo.png'),
    ],
)
def test_the_command_that_would_work(advice, command, kind, working):
    what, words = advice(command)
    assert f" is {kind}" in what and words == shlex.split(working)


def test_a_name_is_compiled_before_it_runs(advice):
    assert advice("run timm:resnet18")[1][:3] == ["compile", "timm:resnet18", "--pretrained"]


def test_the_advice_works(advice):
    for command in ("summary 'my run.ckpt'", "summary a:b --weights m.pt2", "inspect m.onnx"):
        words = [f"{__name__}:network" if word == "MODEL" else word for word in advice(command)[1]]
        assert main(words) == 0
