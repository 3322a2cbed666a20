"""Small artifacts made with stock Relax, so that these tests depend on the runtime alone."""

import platform

import numpy as np
import pytest
import tvm
from tvm import relax, te

from relay_frontend.runtime.artifact import Artifact, KernelInfo
from relay_frontend.runtime.signature import Signature, TensorInfo
from schedules.host.machine import Machine


def parallel_kernel(*tensors):
    schedule = tvm.s_tir.Schedule(te.create_prim_func(tensors))
    schedule.parallel(schedule.get_loops(schedule.get_sblock(tensors[-1].op.name))[0])
    return schedule.mod["main"].without_attr("global_symbol")


def build_artifact(folder, combine):
    """`main(x[n, 3], status[2])` returns `combine(x, [1, 2, 3])`, and `status` as its own."""
    rows = te.var("rows", "int64")
    data, row = te.placeholder((rows, 3)), te.placeholder((3,))
    kernel = parallel_kernel(
        data, row, te.compute((rows, 3), lambda i, j: combine(data[i, j], row[j]))
    )
    source = te.placeholder((rows, 1024))
    probes = {
        "probe_fma": parallel_kernel(te.compute((rows, 256), lambda i, j: 1.0)),
        "probe_copy": parallel_kernel(source, te.compute((rows, 1024), lambda i, j: source[i, j])),
    }
    builder = relax.BlockBuilder()
    n = te.var("n", "int64")
    x = relax.Var("x", relax.TensorType((n, 3), "float32"))
    status = relax.Var("status", relax.TensorType((2,), "int64"))
    weights = relax.Var("weights", relax.TupleType([relax.TensorType((3,), "float32")]))
    host = [relax.Var(name, relax.AnyType()) for name in ("reserve", "allocate", "note_sizes")]
    with builder.function("main", [x, status, weights, *host]):
        weight = builder.emit(weights[0])
        y = builder.emit(relax.call_tir(builder.add_func(kernel, "combine"), [x, weight], x.ty))
        builder.emit_func_output((y, status))
    module = builder.get()
    for symbol, probe in probes.items():
        module[symbol] = probe.with_attr("global_symbol", symbol)
    tvm.compile(module, "llvm").export_library(str(folder / "library.so"))
    return Artifact(
        library=(folder / "library.so").read_bytes(),
        weights=(np.array([1, 2, 3], np.float32),),
        signature=Signature.flat(
            [TensorInfo("x", ("n", 3), "float32"), TensorInfo("status", (2,), "int64")],
            [TensorInfo("y", ("n", 3), "float32")],
        ),
        machine=Machine("llvm", platform.machine(), "generic", ()),
        kernels=(KernelInfo("combine", 'head."слой 1"', "multiply", "3 * n", "24 * n + 12"),),
        faults=("box {position} has the batch index {value} {of a few}",),
    )


@pytest.fixture(scope="session")
def scaling(tmp_path_factory):
    return build_artifact(tmp_path_factory.mktemp("scaling"), lambda x, w: x * w)


@pytest.fixture(scope="session")
def shifting(tmp_path_factory):
    return build_artifact(tmp_path_factory.mktemp("shifting"), lambda x, w: x + w)


@pytest.fixture
def fine():
    """The status of a kernel that met nothing wrong."""
    return np.array([-1, 0])
