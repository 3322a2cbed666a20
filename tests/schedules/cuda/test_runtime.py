"""Whole models, through the saved file and the CUDA runtime."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import tvm
from torch import nn
from torchvision.models.mobilenetv2 import InvertedResidual
from torchvision.models.resnet import BasicBlock
from torchvision.ops import roi_align

import relay_frontend as relay
from relay_frontend.cli import main as command_line
from relay_frontend.pytorch.seeding import seeded
from tests.helpers import assert_close
from tests.schedules.cuda import jobs
from tests.schedules.cuda.machines import Emulator


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        stem = nn.Conv2d(3, 32, 7, 2, 3), nn.MaxPool2d(3, 2, 1)
        self.features = nn.Sequential(*stem, BasicBlock(32, 32), InvertedResidual(32, 24, 1, 2))
        self.head = nn.Linear(24 * 9, 11)

    def forward(self, image, boxes):
        features = self.features(image)
        regions = roi_align(features, boxes, 3, 0.25, 2, aligned=True)
        return self.head(regions.flatten(1)).softmax(1), features.mean((2, 3)) > 0


def saved(gpu, folder, module, *args, **options):
    with gpu.compiling():
        relay.compile(module, args, gpu.target, **options).save(folder / "model.tvm")
    return folder / "model.tvm"


def arrays(*tensors):
    return [tensor.numpy() for tensor in tensors]


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_whole_network(gpu, tmp_path, is_dynamic):
    net, free = seeded(Detector).requires_grad_(False), torch.export.Dim.DYNAMIC
    image, boxes = (
        torch.randn(2, 3, 37, 30),
        torch.tensor([[1, 2, 3, 30, 25.0], [0, -4, 5, 11, 60]]),
    )
    shapes = [{0: free, 2: free, 3: free}, {0: free}] if is_dynamic else None
    calls = [(image, boxes), (-image, boxes.flip(0)), (image * 2, boxes)]
    calls += [(image[:1, :, :20], boxes[1:]), (image, boxes[:0])] * is_dynamic
    path = saved(gpu, tmp_path, net, image, boxes, dynamic_shapes=shapes)
    error, *results = gpu.run(
        jobs.call_model, path, [arrays(image, boxes + 4), *(arrays(*c) for c in calls)]
    )
    assert "box 0 has batch index 5" in str(error)
    for call, result in zip(calls, results, strict=True):
        assert_close(result, net(*call))


def test_a_join_that_is_returned_is_read_where_it_lies(gpu, tmp_path):
    layer = nn.Linear(16, 16).requires_grad_(False)

    def joined(x):
        parts = [layer(layer(x))]
        for _ in range(3):
            parts.append(layer(parts[-1]) + parts[0])
        return torch.cat(parts, 1), layer(layer(layer(layer(parts[1]))))

    inputs = torch.randn(3, 5, 16)
    path = saved(gpu, tmp_path, joined, inputs[0])
    results = gpu.run(jobs.call_model, path, [arrays(x) for x in inputs])
    assert_close(results, [joined(x) for x in inputs])


@pytest.fixture(scope="module")
def chain(emulator, tmp_path_factory):
    net = nn.Sequential(*(layer for _ in range(5) for layer in (nn.Linear(8, 8), nn.ReLU())))
    x = torch.randn(3, 8)
    return net.requires_grad_(False), x, saved(emulator, tmp_path_factory.mktemp("chain"), net, x)


def test_a_static_model_replays_on_the_callers_stream_with_no_copy(emulator, chain):
    net, x, path = chain
    inputs = [x, -x, 2 * x]
    outputs, (_, second, third) = emulator.run(jobs.count_driver_calls, path, arrays(*inputs))
    for (device, output), tensor in zip(outputs, inputs, strict=True):
        assert device == "cuda:0"
        assert_close(output, net(tensor))
    # The first and the last kernel touch the caller's tensors; the rest are one graph. Only the
    # output is allocated, since the caller still holds the one before.
    steady = dict(launches=2, graph_launches=1, bytes_copied=0, allocations=1)
    assert second == third == steady | dict(is_on_stream=True, stream_waits=0)


def test_a_profile_sees_every_kernel(emulator, chain):
    _, x, path = chain
    table = emulator.run(jobs.profile, path, arrays(x))
    assert table.count("linear+relu") == 5 and "device: cuda:0" in table


def test_changing_shapes_do_not_grow_memory(emulator, tmp_path):
    shapes = [{0: torch.export.Dim("n")}]
    path = saved(emulator, tmp_path, lambda x: x + 1, torch.ones(2), dynamic_shapes=shapes)
    sizes = emulator.run(
        jobs.memory_after_each, path, [np.ones(n * 1024, "float32") for n in range(20, 0, -1)]
    )
    assert sizes[-1] < sizes[0]


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        (dict(device_count=0), ValueError, "the driver finds no GPU"),
        (dict(driver_version=12040), ValueError, "too old: it has CUDA 12.4, not 13"),
        (dict(capability=86), ValueError, r"\(sm_90\), but this GPU is sm_86"),
        (dict(capability=100), ValueError, "of CUDA 13.0, cannot compile PTX of CUDA 13.1"),
        (dict(memory=100), MemoryError, "the GPU is out of memory"),
    ],
)
def test_an_unfit_gpu_is_named_in_one_line(emulator, chain, changes, kind, message):
    net, x, path = chain
    error, result = emulator.run(jobs.on_another_machine, path, x.numpy(), changes)
    with pytest.raises(kind, match=f"^[^\n]*{message}[^\n]*$"):
        raise error
    assert_close(result, net(x))


@pytest.mark.skipif(tvm.cuda().exist, reason="this machine has a GPU")
def test_with_no_gpu_the_command_says_so_in_one_line(chain, tmp_path, capsys):
    np.save(tmp_path / "x.npy", chain[1].numpy())
    assert command_line(["run", str(chain[2]), "--inputs", str(tmp_path / "x.npy")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "compiled for a CUDA GPU (sm_90), but" in line


class OnSecondGpu:
    shape, dtype = (3, 8), np.dtype("float32")

    def __dlpack_device__(self):
        return 2, 1


def test_an_input_on_another_device(emulator):
    x = torch.randn(3, 8)
    with emulator.compiling():
        on_gpu, on_cpu = (relay.compile(torch.relu, (x,), t) for t in (emulator.target, "llvm"))
    with pytest.raises(ValueError, match="is on cuda:1, but the model runs on cuda:0"):
        on_gpu["default"](tvm.cuda(0))(OnSecondGpu())
    with pytest.raises(ValueError, match="is on meta, but the model runs on cpu"):
        on_cpu(x.to("meta"))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")
def test_torch_tensors_stay_on_the_gpu_and_in_order_with_their_stream():
    net, x = (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1)),
        torch.randn(2, 3, 9, 9),
    )
    model = relay.compile(net, (x,), "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel that ignored the stream would run too early
        output = model((x.cuda() * 2).to(memory_format=torch.channels_last))
        assert output.is_cuda
        assert_close(output.cpu(), net(x * 2).detach())


@pytest.mark.parametrize("where", ["here", "over RPC"])
def test_tuning_and_building_one_operator(where, tmp_path):
    script = Path(__file__).with_name("tune_on_gpu.py")
    emulator, log = Emulator(tmp_path, is_sanitized=False), tmp_path / "log.jsonl"
    subprocess.run(
        [sys.executable, script, log, where], env=emulator.environment, check=True, timeout=300
    )
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert len({json.dumps(r["knobs"]) for r in records if r["status"] == "trial"}) == 3
    assert all(record["target"].startswith("cuda -arch=sm_90") for record in records)
    assert not any(record.get("error") for record in records)
