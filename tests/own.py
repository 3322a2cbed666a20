"""A user's declaration as a compiled model, with no PyTorch operator behind it."""

from tvm import relax
from tvm.ir import Var

import relay_frontend as relay


def module_of(operator, *tensors, shapes=(), **options):
    """In `shapes`, a string is a symbolic size. The inputs are named x0, x1, and so on."""
    symbols = {}
    shapes = [*shapes, *(tensor.shape for tensor in tensors[len(shapes) :])]
    parameters = []
    for place, (tensor, shape) in enumerate(zip(tensors, shapes, strict=True)):
        sizes = [symbols.setdefault(n, Var(n, "int64")) if isinstance(n, str) else n for n in shape]
        dtype = str(tensor.dtype).removeprefix("torch.")
        parameters.append(relax.Var(f"x{place}", relax.TensorType(sizes, dtype)))
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(operator(*parameters, **options))
        builder.emit_func_output(result)
    return builder.get()


def built(compute, *tensors, shapes=(), schedules=None, options=None, **build):
    operator = relay.register_op(compute.__name__, compute, schedules=schedules)
    return relay.build(module_of(operator, *tensors, shapes=shapes, **options or {}), **build)
