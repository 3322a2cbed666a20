"""Our tuner against stock MetaSchedule, given as long: `python -m benchmarks.tuning.metaschedule`.

MetaSchedule gets batch norms folded, channels last, and weights that it may pack beforehand.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import tvm
import tvm.s_tir.tensor_intrin  # slow, and so not on its clock
from torch.fx.experimental.optimization import fuse
from tvm import relax
from tvm.ir.utils import derived_object
from tvm.relax.frontend.torch import from_exported_program
from tvm.s_tir import meta_schedule
from tvm.s_tir.meta_schedule import builder
from tvm.target import Target, codegen

from .. import cpu, race
from ..narrow import networks
from .gain import before_and_after, in_turns

_TRIALS_A_ROUND = 8  # with its default of 64, minutes would not reach every kernel
_ENDLESS = 10**6  # trials
_TIME_IS_UP = "the time is up"


@derived_object
class _Deadline(meta_schedule.measure_callback.PyMeasureCallback):
    """It has a budget only in trials."""

    def __init__(self, end: float) -> None:
        self.end = end

    def apply(self, *_: object) -> None:
        if time.monotonic() > self.end:
            raise RuntimeError(_TIME_IS_UP)  # any class would come through TVM as this


@derived_object
class _Builder(builder.PyBuilder):
    """Its own starts new processes for each round, whose imports alone outlast its timeout."""

    def build(self, inputs: list[builder.BuilderInput]) -> list[builder.BuilderResult]:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return list(pool.map(_built, inputs))


def _built(candidate: builder.BuilderInput) -> builder.BuilderResult:
    try:
        module = builder.local_builder.default_build(candidate.mod, candidate.target, None)
        return builder.BuilderResult(builder.local_builder.default_export(module), None)
    except Exception as error:
        return builder.BuilderResult(None, str(error))


def _tune(mod: tvm.IRModule, target: Target, folder: str, minutes: float) -> None:
    deadline = _Deadline(time.monotonic() + 60 * minutes)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            meta_schedule.relax_integration.tune_relax(
                *(mod, {}, target, folder, _ENDLESS),
                num_trials_per_iter=_TRIALS_A_ROUND,
                measure_callbacks=[*meta_schedule.MeasureCallback.create("default"), deadline],
                builder=_Builder(),
            )
    except RuntimeError as error:
        if _TIME_IS_UP not in str(error):
            raise


def tuned_by_tvm(network: networks.Network, minutes: float, threads: int) -> Callable[[], object]:
    target = Target({"kind": "llvm", "mcpu": codegen.llvm_get_system_cpu(), "num-cores": threads})
    program = torch.export.export(fuse(network.module), network.args)
    mod = from_exported_program(program, unwrap_unit_return_tuple=True)
    passes = relax.transform
    layouts = {"relax.nn.conv2d": ["NHWC", "HWIO"]}
    with target, tempfile.TemporaryDirectory() as folder:
        mod = relax.get_pipeline("zero")(passes.ConvertLayout(layouts)(mod))
        mod = passes.AttachAttrLayoutFreeBuffers()(passes.DeadCodeElimination()(mod))
        _tune(mod, target, folder, minutes)
        database = meta_schedule.database.JSONDatabase(work_dir=folder)
        kernels = {
            str(record.workload.as_json()[0]) for record in database.get_all_tuning_records()
        }
        print(f"MetaSchedule: {len(database)} trials, of {len(kernels)} kernels")
        mod = passes.SplitLayoutRewritePreproc()(passes.MetaScheduleApplyDatabase(folder)(mod))
        mod = passes.FoldConstant()(mod)
    machine = relax.VirtualMachine(tvm.compile(mod, target), tvm.cpu())
    x = tvm.runtime.tensor(network.args[0].numpy())
    return lambda: machine["main"](x).numpy()


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("folder", type=Path, help="for our log; a job that it holds is resumed")
    parser.add_argument("--model", default="resnet18", help="a classifier from torchvision")
    parser.add_argument("--minutes", type=float, default=10, help="for each tuner")
    arguments = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    os.environ.update(TVM_NUM_THREADS=str(threads), TVM_BIND_THREADS="0")
    network = networks.seeded(arguments.model, batch=1)
    theirs = tuned_by_tvm(network, arguments.minutes, threads)
    ours = before_and_after(network, "float32", arguments.minutes, arguments.folder)
    with torch.no_grad():
        expected = network.module(*network.args)
    if not all(race.is_right([run()], expected) for run in (theirs, *ours)):
        return 1
    stock, *times = in_turns([theirs, *ours])
    print(f"{cpu.name()}: MetaSchedule's {arguments.model} takes {np.median(stock) * 1e3:.1f} ms")
    for name, seconds in zip(("untuned", "tuned"), times, strict=True):
        print(f"ours, {name}: {np.median(stock / seconds):.2f}x its speed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
