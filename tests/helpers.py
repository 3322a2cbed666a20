"""Compare anything with PyTorch, so that a new case is one line."""

import sys
import textwrap

import numpy as np
import torch
import tvm
from torch.utils import _pytree as pytree
from tvm import te

import relay_frontend as relay
import schedules
from relay_frontend.runtime.model import runner_of
from schedules.tuning.closeness import relative_errors

TOLERANCE = 1e-4  # of a value's scale


def assert_close(got, want):
    """The same structure, shapes and dtypes, and values within the project's one tolerance."""
    (got, got_tree), (want, want_tree) = pytree.tree_flatten(got), pytree.tree_flatten(want)
    assert got_tree == want_tree
    for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
        kinds = [(tuple(side.shape), side.dtype, side.device) for side in (ours, theirs)]
        assert kinds[0] == kinds[1], f"output {position} is {kinds[0]}, not {kinds[1]}"
        if ours.dtype == torch.bfloat16:  # which NumPy lacks
            ours, theirs = ours.float(), theirs.float()
        ours, theirs = ours.numpy(force=True), theirs.numpy(force=True)
        errors = relative_errors(ours, theirs)
        if wrong := np.count_nonzero(errors > TOLERANCE):
            worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            raise AssertionError(
                f"output {position}: {wrong} of {errors.size} values are wrong; the worst is "
                f"{ours[worst]} for {theirs[worst]} at {worst}, {errors[worst]:.1e} of its scale"
            )


def assert_matches_torch(module, *tensors, **options):
    """Compile `module`, compare it on `tensors`, and return the model."""
    model = relay.compile(module, tensors, **options)
    with torch.no_grad():
        assert_close(model(*tensors), module(*tensors))
    return model


def placeholders(tensors, shapes=None):
    """One for each tensor. In `shapes`, a string is a symbolic size."""
    symbols = {}

    def size(n):
        return symbols.setdefault(n, te.var(n, "int64")) if isinstance(n, str) else n

    shapes = [*(shapes or []), *(tensor.shape for tensor in tensors[len(shapes or []) :])]
    return [
        te.placeholder([size(n) for n in shape], str(tensor.dtype).removeprefix("torch."))
        for tensor, shape in zip(tensors, shapes, strict=True)
    ]


def declared(declare, *tensors, shapes=None, target="llvm"):
    """`declare` built by `schedules.build`, as a function of the result's likeness and tensors."""
    inputs = placeholders(tensors, shapes)
    kernel = schedules.build([*inputs, declare(*inputs)], target)

    def run(like, *tensors):
        # Poisoned, and longer than the result: every element must be written, and none beyond.
        flat = like.new_full(
            (like.numel() + 64,), 99 if not like.is_floating_point() else torch.nan
        )
        memory = tvm.runtime.tensor(flat.numpy())
        arrays = [tvm.runtime.tensor(tensor.contiguous().numpy()) for tensor in tensors]
        kernel(*arrays, memory._create_view(tuple(like.shape)))
        written, beyond = np.split(memory.numpy(), [like.numel()])
        np.testing.assert_array_equal(beyond, flat[like.numel() :])
        return torch.from_numpy(written).reshape(like.shape)

    return run


def assert_declares(declare, reference, *tensors, **options):
    want = reference(*tensors)
    assert_close(declared(declare, *tensors, **options)(want, *tensors), want)


def python_running(script, *, without=()):
    """A command that runs `script` as if the packages in `without` were not installed."""
    hidden = ["ml_dtypes", *without]  # TVM would import it, which takes most of a second
    prelude = f"import gc, sys; gc.disable(); sys.modules.update(dict.fromkeys({hidden}))\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(script)]


def nhwc(image):
    return image.permute(0, 2, 3, 1)


def kernels_of(model):
    """The operators of each kernel call, as the profile shows them."""
    return [kernel.operator for kernel in runner_of(model).artifact.kernels]


class Applying(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)
