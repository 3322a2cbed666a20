"""Several GPUs, streams, threads and architectures, on the emulator."""

import dataclasses
import json
import zipfile

import pytest
import torch
import tvm
from torch import nn
from tvm import relax, te

from relay_frontend.cli import main as command_line
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.library import gpu_library
from relay_frontend.pytorch.devices import home_of, target_for
from relay_frontend.runtime import model_file
from schedules.kernel.knobs import Knobs
from schedules.planning.options import BuildOptions
from schedules.planning.plans import plan_tensors
from schedules.targets import gpus_of, parse_target
from tests.helpers import assert_close
from tests.schedules.cuda import server_jobs
from tests.schedules.cuda.test_runtime import arrays, saved

X = torch.linspace(-1, 2, 24).reshape(3, 8)
INPUTS = [X, -X, X * 2, X - 1]


class Skipping(nn.Module):
    """Its input is read again half way, so it has two graphs."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))).requires_grad_(False) for _ in "12"
        )

    def forward(self, x):
        return self.second(self.first(x) + x)


@pytest.fixture(scope="module")
def net():
    return Skipping()


@pytest.fixture(scope="module")
def path(emulator, net, tmp_path_factory):
    return saved(emulator, tmp_path_factory.mktemp("servers"), net, X)


@pytest.mark.parametrize("way", ["by load", "by its inputs", "as in Relay", "pickled"])
def test_a_model_on_the_second_gpu_leaves_the_first_alone(emulator, net, path, way):
    results, used, current = emulator.run(server_jobs.on_second_gpu, path, X.numpy(), way)
    assert_close(results, [net(X)] * 2)
    assert (used, current) == (0b10, 0)


@pytest.mark.parametrize(
    ("device", "changes", "message"),
    [
        ("cuda:1", {}, "there is no cuda:1: the last GPU here is cuda:0"),
        ("cuda:1", dict(device_count=2, later_capability=86), "this GPU is sm_86"),
        ("cpu", {}, "built for cuda, and cannot run on cpu"),
        ("cuda:-1", {}, 'cannot run on cuda:-1; name a device such as "cuda:0"'),
        ("cuda:1", dict(device_count=2, capability=75), None),
        (None, dict(capability=100, driver_version=13010), None),
    ],
)
def test_the_gpu_that_is_named_is_the_one_judged(emulator, net, path, device, changes, message):
    outcome = emulator.run(server_jobs.load_and_call, path, X.numpy(), device, changes)
    if message:
        assert message in outcome
    else:
        assert_close(outcome, net(X))


def test_streams_share_no_memory_and_never_wait_for_each_other(emulator, net, path):
    results, waits = emulator.run(server_jobs.on_two_streams, path, arrays(*INPUTS))
    assert_close(results, list(map(net, INPUTS)))
    assert waits == 0


def test_a_size_that_data_decides_is_read_on_the_callers_stream(emulator, tmp_path):
    path = saved(emulator, tmp_path, lambda x: (x > 0).nonzero(), X)
    results, _ = emulator.run(server_jobs.on_two_streams, path, arrays(*INPUTS))
    assert_close(results, [(x > 0).nonzero() for x in INPUTS])


def test_threads_are_inside_one_model_at_once(emulator, net, path):
    results, was_alone = emulator.run(server_jobs.from_threads, path, arrays(*INPUTS))
    assert_close(results, [[net(x)] * 3 for x in INPUTS])
    assert not was_alone


def test_another_thread_pins_allocates_and_uses_the_default_stream_in_a_capture(
    emulator, net, path
):
    results, graphs, statuses = emulator.run(server_jobs.capture_beside, path, X.numpy(), "works")
    assert_close(results, [net(X)] * 3)
    assert graphs == 4 and statuses == [0] * 8


def test_a_spoilt_capture_is_made_again_by_the_next_call(emulator, net, path):
    work = "waits for the GPU"
    results, graphs, statuses = emulator.run(server_jobs.capture_beside, path, X.numpy(), work)
    assert_close(results, [net(X)] * 3)
    assert graphs == 2 and all(statuses)


def test_the_callers_capture_is_refused_and_survives(emulator, path):
    outcome, status = emulator.run(server_jobs.in_the_callers_capture, path, X.numpy())
    assert "a stream that is capturing" in outcome and status == 0


def test_a_forked_child_is_told_what_to_do(emulator, net, path):
    outcomes, result = emulator.run(server_jobs.after_a_fork, path, X.numpy())
    assert all("forked after CUDA started" in outcome for outcome in outcomes)
    assert_close(result, net(X))


def test_streams_that_come_and_go_leave_no_memory_behind(emulator, path):
    sizes, left = emulator.run(server_jobs.memory_with_passing_streams, path, X.numpy(), 40)
    assert sizes[0] < sizes[31] == sizes[-1] and left == 0


def test_a_file_whose_memory_is_tvms_still_runs(emulator, tmp_path):
    """As releases before `uses_slots` wrote it."""
    x = te.placeholder(X.shape)
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2)
    given = relax.Var("x", relax.TensorType(X.shape, "float32"))
    unused = [relax.Var(f"unused{i}", relax.AnyType()) for i in range(4)]
    builder = relax.BlockBuilder()
    with builder.function("main", [given, *unused], {"relax.force_pure": True}):
        dtype = tvm.ir.GenericConst(tvm.DataType("float32"), relax.AnyType())
        device = tvm.tirx.IntImm("int64", 0)
        out = builder.emit(relax.op.builtin.alloc_tensor(relax.ShapeExpr(X.shape), dtype, device))
        builder.emit(relax.Call(relax.ExternFunc("twice"), [given, out], ty_args=[relax.AnyType()]))
        builder.emit_func_output(relax.Tuple([out]))
    path = saved(emulator, tmp_path, lambda x: x * 2, X)
    with emulator.compiling():
        target = parse_target(emulator.target)
        kernels = {"twice": plan_tensors([x, doubled], target, Knobs()).function}
        library = gpu_library(builder.finalize()["main"], kernels, target, IrDump(None))
    old = dataclasses.replace(model_file.read(path), library=library, uses_slots=False)
    model_file.write(old, path)
    results, _ = emulator.run(server_jobs.on_two_streams, path, arrays(*INPUTS))
    assert_close(results, [x * 2 for x in INPUTS])


def test_a_file_for_several_gpus_needs_ptx_only_beyond_them(emulator, tmp_path):
    path = tmp_path / "net.tvm"
    targets = ["--target", "cuda -arch=sm_100", "--target", "cuda -arch=sm_80"]
    with emulator.compiling():
        command = ["compile", "torch.nn:ReLU", "--input-shapes", "input:[3,8]", "-o", str(path)]
        assert command_line([*command, *targets]) == 0
    machine = json.loads(zipfile.ZipFile(path).read("model.json"))["machine"]
    assert (machine["gpu"], machine["later_gpus"]) == ("sm_80", ["sm_100"])

    def on(capability):
        changes = dict(capability=capability)
        return emulator.run(server_jobs.load_and_call, path, X.numpy(), None, changes)

    assert_close([on(80), on(89), on(103)], [X.relu()] * 3)
    assert "cannot compile PTX of CUDA 13.1" in on(90)
    assert "(sm_80, sm_100), but this GPU is sm_75" in on(75)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["llvm", "llvm -mcpu=haswell"], "one target at a time"),
        (["cuda", "llvm"], "CPUs and GPUs cannot share a file"),
        (["cuda -arch=sm_80", "cuda -arch=sm_90 -fast-math"], "differ only in -arch.*fast-math"),
        ([], "holds one or more"),
        ([["cuda"]], "and no list"),
    ],
)
def test_lists_that_cannot_share_a_file(targets, message):
    with pytest.raises(ValueError, match=message):
        parse_target(targets)


def test_a_list_is_planned_for_its_oldest_gpu_and_says_what_that_costs():
    targets = ["cuda -arch=sm_90", "cuda -arch=sm_75", "cuda -arch=sm_90"]
    assert gpus_of(parse_target(parse_target(targets))) == ("sm_75", "sm_90")
    with pytest.warns(UserWarning, match="sm_75 multiplies only in float32, so sm_90 will too"):
        BuildOptions.of(targets, precision="float16")


def test_pytorchs_routes_build_for_the_gpu_of_their_tensors(monkeypatch):
    capabilities = {0: (8, 0), 1: (9, 0)}
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu.index])
    assert target_for(home_of(["cpu", "cuda:1", "cuda:1"])) == "cuda -arch=sm_90"
    with pytest.raises(ValueError, match="has tensors on cuda:0 and cuda:1"):
        home_of(["cuda:1", "cuda:0"])
