"""Compile one model of each family, compare it with PyTorch, and print a Markdown table.

Its speed is over the fastest peer's, by each one's best turn in one process, so it is rough.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import relay_frontend as relay
from relay_frontend.pytorch.verify.compare import LIMIT, relative_error

from . import cases, engines, fourier, race

_TURNS = 2  # after each engine's first
_CLOSE = 1.4  # a peer that is slower than the fastest by more gets no second turn
_NO_FIGURES = ("",) * 4

_TORCHVISION = """
    alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3
    maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d
    shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11 vit_b_32 wide_resnet50_2
    deeplabv3_mobilenet_v3_large fcn_resnet50 lraspp_mobilenet_v3_large
    r3d_18 mc3_18 r2plus1d_18 s3d swin3d_t mvit_v2_s raft_small
"""
_TIMM = """
    volo_d1_224 vit_tiny_r_s16_p8_224 beit_base_patch16_224 botnet26t_256 coatnet_nano_rw_224
    convmixer_768_32 convnextv2_atto cs3darknet_m deit_tiny_distilled_patch16_224 dla34 dpn68
    edgenext_xx_small efficientformer_l1 efficientvit_b0 eva02_tiny_patch14_224 focalnet_tiny_srf
    ghostnet_050 levit_128s mixer_s32_224 mobilevit_xxs nf_regnet_b0 pit_ti_224 poolformer_s12
    pvt_v2_b0 repvgg_a0 resnest14d rexnet_100 skresnet18 tf_efficientnet_lite0 legacy_xception
"""
MODELS = [
    *(f"torchvision:{name}" for name in _TORCHVISION.split()),
    *(f"timm:{name}" for name in _TIMM.split()),
    *(f"ultralytics:{name}.yaml" for name in ("yolov8n-seg", "yolov10n", "yolo11n-pose")),
    *("unet", "segformer_b0", "dinov2_s", "crnn", "gru", "lama_branch", "gfnet_block"),
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="LIBRARY:NAME", default=MODELS)
    pending = parser.parse_args().models
    verdicts: list[str] = []
    # Not by tabulate, which would show no row until the last model is done.
    print("| model | result | error | compiled in | our speed | over |\n|---|---|---|---|---|---|")
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _divert_output) as worker:
            while pending and "crashed" not in (cells := _cells(worker, pending[0])):
                verdicts.append(cells[0])
                print(f"| {pending.pop(0)} | {' | '.join(cells)} |", flush=True)
        if pending:
            verdicts.append("crashed")
            print(f"| {pending.pop(0)} | crashed | | | | |", flush=True)
    print(f"\n{verdicts.count('matches')} of {len(verdicts)} match")
    return (
        0
        if all(verdict.startswith(("matches", "refused", "unstable")) for verdict in verdicts)
        else 1
    )


def _divert_output() -> None:
    """When ONNX's export fails, its native code prints the whole graph where the table goes."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def _cells(worker: ProcessPoolExecutor, spec: str) -> list[str]:
    try:
        return worker.submit(check, spec).result()
    except BrokenProcessPool:
        return ["crashed"]
    except Exception as error:
        return [f"failed: {' '.join(str(error).split())[:300]}", *_NO_FIGURES]


@torch.no_grad()
def check(spec: str) -> list[str]:
    case = fourier.load(spec) if spec in fourier.CASES else cases.load(spec, batch=1)
    module, args = case.module, case.args
    start = time.perf_counter()
    try:
        model = relay.compile(module, args, tuning_records=())
    except relay.UnsupportedOperatorError as error:
        return [f"refused: {', '.join(error.operators)}", *_NO_FIGURES]
    compiled = time.perf_counter() - start
    calls = [partial(run, *args) for run in (model, module)]
    worst = max(map(relative_error, *(tree_leaves(call()) for call in calls)))
    speed, peer = _lead(model, module, args)
    verdict = "matches" if worst <= LIMIT else _blame(module, args, worst)
    return [verdict, f"{worst:.0e}", f"{compiled:.0f} s", f"{speed:.2f}x", peer]


def _lead(
    model: Callable[..., Any], module: torch.nn.Module, args: tuple[torch.Tensor, ...]
) -> tuple[float, str]:
    arrays = [x.numpy() for x in args]
    peers: dict[str, Callable[[], Any]] = {"PyTorch": partial(module, *args)}
    threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        with _reporting("ONNX"):
            race.export_onnx(module, args, Path(scratch, "model.onnx"))
        for name in ("ONNX Runtime", "OpenVINO"):
            with _reporting(name):
                run = engines.PEERS[name](Path(scratch), arrays, threads)
                run()
                peers[name] = run
    best = {name: _seconds(run) for name, run in peers.items()}
    rivals = [name for name in best if best[name] < _CLOSE * min(best.values())]
    ours = []
    for _ in range(_TURNS):
        ours.append(_seconds(partial(model, *arrays)))
        best |= {name: min(best[name], _seconds(peers[name])) for name in rivals}
    ours.append(_seconds(partial(model, *arrays)))
    peer = min(best, key=best.__getitem__)
    return best[peer] / min(ours), peer


@contextmanager
def _reporting(peer: str) -> Iterator[None]:
    """A peer's failure is not ours."""
    try:
        yield
    except Exception as error:
        race.report_failure(peer, error)


def _blame(module: torch.nn.Module, args: Sequence[torch.Tensor], error: float) -> str:
    """Some networks with random weights amplify rounding until PyTorch disagrees with itself."""
    single = tree_leaves(module(*args))
    double = tree_leaves(module.double()(*(x.double() for x in args)))
    own = max(map(relative_error, single, double))
    return f"unstable: PyTorch is {own:.0e} from its own float64" if own > error / 4 else "WRONG"


def _seconds(call: Callable[[], Any]) -> float:
    time.sleep(0.1)  # for the other engine's idle threads to stop spinning
    times: list[float] = []
    while sum(times) < 0.1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    sys.exit(main())
