"""What a saved model says of each kernel call: its name, its arithmetic and its memory traffic."""

from collections.abc import Sequence

import numpy as np
from tvm import te, tirx

from relay_frontend.graph.ir import KernelCall
from relay_frontend.graph.size_text import size_text
from relay_frontend.runtime.artifact import KernelInfo
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Size, shape_of, volume
from topi_ext.language.stage import SEQUENTIAL, Role, role_of, stages_of
from topi_ext.nn.recurrent import Layer, arguments_of

_FLOPS_PER_TERM = 2  # a multiplication and an addition


def kernel_info(symbol: str, call: KernelCall) -> KernelInfo:
    assert call.plan is not None
    tensors = [arg for arg in call.plan.args if isinstance(arg, te.Tensor)]
    name = call.workload.name
    if call.plan.algorithm.startswith("winograd"):
        name += f" [{call.plan.algorithm}]"
    flops = size_text(_flops(tensors) + _recurrent_flops(tensors), call.sizes) or "0"
    traffic = size_text(_bytes(tensors), call.sizes) or "0"
    return KernelInfo(symbol, call.layer, name, flops, traffic)


def _flops(tensors: Sequence[te.Tensor]) -> Size:
    """Of the reductions of a fixed length."""
    return sum(
        _FLOPS_PER_TERM * volume([*shape_of(stage), *(k.dom.extent for k in stage.op.reduce_axis)])
        for stage in stages_of(tensors)
        if isinstance(stage.op, te.ComputeOp)
        and role_of(stage) not in SEQUENTIAL
        and stage.op.reduce_axis
        and all(isinstance(k.dom.extent, tirx.IntImm) for k in stage.op.reduce_axis)
    )


def _recurrent_flops(tensors: Sequence[te.Tensor]) -> Size:
    loops = {stage.op for stage in stages_of(tensors) if role_of(stage) == Role.RECURRENCE}
    return _FLOPS_PER_TERM * sum(Layer.of(*arguments_of(op.output(0))).terms for op in loops)


def _bytes(tensors: Sequence[te.Tensor]) -> Size:
    return sum(volume(shape_of(t)) * np.dtype(dtype_of(t)).itemsize for t in tensors)
