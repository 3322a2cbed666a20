"""Digest the TIR of a dozen models, to show that a refactoring left every kernel as it was.

python -m benchmarks.digests --save before.json     # and after the change:
python -m benchmarks.digests --against before.json
"""

import argparse
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import tvm
import tvm_ffi
from torch import nn

from relay_frontend.build_module import lower
from relay_frontend.emit.call_plan import CallPlan
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.pytorch.api import import_model
from relay_frontend.pytorch.seeding import fixed_seed
from schedules.backends import backend_of
from schedules.planning.options import BuildOptions

from . import cases, work

TARGETS = ("llvm -mcpu=haswell -num-cores=2", "cuda -arch=sm_80")
_ANY_IMAGES = (dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO),)

# A module, its inputs, and its dynamic shapes if it has any.
Example = tuple[Any, ...]


class _Together(nn.Module):
    """Several operators as one model, with their inputs one after another."""

    def __init__(self, parts: list[work.Work]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(module for module, _ in parts)
        self.counts = [len(args) for _, args in parts]

    def forward(self, *args: torch.Tensor) -> list[Any]:
        remaining = iter(args)
        pairs = zip(self.parts, self.counts)
        return [part(*(next(remaining) for _ in range(count))) for part, count in pairs]


def _together(*parts: work.Work) -> Example:
    return _Together(list(parts)), tuple(arg for _, args in parts for arg in args)


def _operators() -> Example:
    named = (work.adaptive_roi_align, work.roi_pool, work.deform_conv2d, work.fold, work.unfold)
    ordered = work.Call(lambda x: (x.cumsum(1), x.sort(1), x.topk(5), x.nonzero(), x.argmax(0)))
    return _together(*(make(1) for make in named), work.nms(1), (ordered, (torch.randn(9, 300),)))


def _torchvision(name: str) -> Callable[[], Example]:
    return lambda: cases.network(f"torchvision:{name}", 1)


MODELS: dict[str, Callable[[], Example]] = {
    "resnet18": _torchvision("resnet18"),
    "resnet18 at any size": lambda: (*cases.network("torchvision:resnet18", 2), _ANY_IMAGES),
    "regnet": _torchvision("regnet_y_400mf"),
    "squeezenet": _torchvision("squeezenet1_1"),
    "shufflenet": _torchvision("shufflenet_v2_x0_5"),
    "efficientnet": _torchvision("efficientnet_b0"),
    "convnext": _torchvision("convnext_tiny"),
    "vit": _torchvision("vit_b_32"),
    "lraspp": _torchvision("lraspp_mobilenet_v3_large"),
    "maskrcnn": _torchvision("maskrcnn_resnet50_fpn"),
    "operators": _operators,
    "gradients": lambda: _together(*map(work.backward, ("roi_align", "roi_pool", "deform_conv2d"))),
}


def digests_of(name: str, targets: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """For each target, a digest of each part of the model."""
    with fixed_seed():
        module, args, *dynamic_shapes = MODELS[name]()
    mod, params = import_model(module, args, None, *dynamic_shapes)
    for target in targets:
        options = BuildOptions.of(target, tuning_records=())
        lowered = lower(mod, params, options, IrDump(None))
        prepare = _parts(lowered.prepare, options.preparing)
        yield target, prepare | _parts(lowered.main, options.target)


def _parts(function: CallPlan, target: tvm.target.Target) -> dict[str, str]:
    """The function's calls, each kernel after our passes, and what a tuning record knows it by."""
    passes = tvm.transform.Sequential(backend_of(target).lowering_passes())
    kernels = {
        name: kernel.with_attr("target", target) for name, kernel in function.kernels.items()
    }
    with tvm.transform.PassContext(opt_level=3):
        lowered = passes(tvm.IRModule(kernels))
    parts = {str(function.function.attrs["global_symbol"]): _structure(function.function)}
    for symbol, call in function.calls:
        parts[symbol] = _structure(lowered[symbol].without_attr("target"))
        parts[f"{symbol}: key and knobs"] = _text([call.workload.key, dict(call.plan.space)])
    return parts


def _structure(function: Any) -> str:
    """Blind to the names of variables."""
    return f"{tvm_ffi.structural_hash(function) % 2**64:016x}"


def _text(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", help=f"any of: {', '.join(MODELS)}")
    parser.add_argument("--target", action="append", help=f"default: {' and '.join(TARGETS)}")
    parser.add_argument("--save", type=Path, metavar="FILE")
    parser.add_argument("--against", type=Path, metavar="FILE", help="fail if anything differs")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    earlier = json.loads(options.against.read_text()) if options.against else None
    found = {}
    differing = 0
    for name in options.models or MODELS:
        for target, parts in digests_of(name, options.target or list(TARGETS)):
            found[f"{name} on {target}"] = parts
            print(f"{_text(parts)}  {name} on {target}", flush=True)
            before = parts if earlier is None else earlier.get(f"{name} on {target}", {})
            for part in sorted({part for part, _ in before.items() ^ parts.items()}):
                print(f"    differs: {part}")
                differing += 1
    if options.save:
        options.save.write_text(json.dumps(found, indent=1))
    return int(differing > 0)


if __name__ == "__main__":
    raise SystemExit(main())
