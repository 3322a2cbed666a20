"""Build a declaration for a GPU, and compare it with PyTorch there."""

import numpy as np
import torch
from tvm.ir import Var

from relay_frontend.runtime.arrays import to_numpy, to_torch
from schedules import codegen
from schedules.cuda.passes.scratch import without_allocations
from schedules.kernel.code import nodes_in
from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import parse_target
from schedules.tuning.measuring.inputs import evaluated
from tests.helpers import assert_close, placeholders
from tests.schedules.cuda import jobs


class OnGpu:
    """Called with the likeness of its result and its inputs. Raises what the statuses report."""

    def __init__(self, gpu, declare, *tensors, shapes=None, knobs=None, flags=""):
        self._gpu, self._inputs = gpu, placeholders(tensors, shapes)
        target = parse_target(f"{gpu.target} {flags}")
        self.plan = plan_tensors(
            [*self._inputs, declare(*self._inputs)], target, Knobs(knobs or {})
        )
        assert not self.plan.unfit
        # As arguments, the kernel's scratch is guarded as closely as its inputs are.
        function, self.scratch = without_allocations(self.plan.function)
        with gpu.compiling():
            self._library = codegen.link(codegen.generate({"main": function}, target), {}, target)

    def __call__(self, like, *tensors):
        pairs = [pair for a, b in zip(self._inputs, tensors) for pair in zip(a.shape, b.shape)]
        sizes = {var.name: size for dim, size in pairs for var in nodes_in(dim, Var)}
        out = torch.full_like(like, torch.nan if like.is_floating_point() else 99)
        arrays = [to_numpy(tensor.contiguous()) for tensor in (*tensors, out)]
        arrays += [np.zeros(2, np.int64) for _ in self.plan.faults]
        arrays += [np.full(evaluated(size, sizes), 99, dtype) for size, dtype in self.scratch]
        out, *statuses = self._gpu.run(jobs.call_kernel, self._library, arrays)[len(tensors) :]
        for message, (position, value) in zip(self.plan.faults, statuses[: len(self.plan.faults)]):
            if position >= 0:
                raise ValueError(message.format(position=position, value=value))
        return to_torch(out)


def assert_on_gpu(gpu, declare, reference, *tensors, rule=None, **options):
    """`rule`, if given, must be the one that takes the result."""
    want, kernel = reference(*tensors), OnGpu(gpu, declare, *tensors, **options)
    assert rule in (None, kernel.plan.rules[-1] if kernel.plan.rules else None)
    assert_close(kernel(want, *tensors), want)
