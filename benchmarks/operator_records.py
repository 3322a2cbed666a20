"""Tune the three operators at the benchmarks' sizes: `python -m benchmarks.operator_records LOG`.

Each is tuned twice over, as a model of one operator and as a declaration for `schedules.build`.
"""

import sys

from tvm import te

import relay_frontend as relay
import topi_ext
from relay_frontend import autotvm

from . import cases

_TRIALS = 30
_DECLARATIONS = {
    "unfold": lambda x: topi_ext.im2col(x, 3, padding=1),
    "conv2d": lambda x, weight: topi_ext.conv2d(x, weight, padding=1),
    "roi_align": lambda x, boxes: topi_ext.roi_align(x, boxes, 7, 1 / 8, 2, aligned=True),
}


def main(log: str) -> None:
    for name, declare in _DECLARATIONS.items():
        case = cases.load(name, batch=1)
        infos = [(f"input{i}", tuple(tensor.shape)) for i, tensor in enumerate(case.args)]
        mod, params = relay.frontend.from_pytorch(case.module, infos)
        inputs = [te.placeholder(shape) for _, shape in infos]
        for tasks in (
            autotvm.task.extract_from_program(mod, target="llvm", params=params),
            autotvm.task.create([*inputs, declare(*inputs)], target="llvm"),
        ):
            autotvm.tune(tasks, trials=_TRIALS, log_file=log)


if __name__ == "__main__":
    main(*sys.argv[1:])
