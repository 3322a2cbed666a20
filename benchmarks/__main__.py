"""Race against eager PyTorch, ONNX Runtime and OpenVINO, at one precision on the same cores."""

import argparse
import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from . import cpu

_NETWORKS = (
    *("vgg16", "resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "vit_b_16"),
    *("ssd300_vgg16", "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"),
)
_CASES = (
    *(*_NETWORKS, "yolo11n", "unet", "segformer_b0", "dinov2_s", "startup"),
    *("roi_align", "adaptive_roi_align", "roi_pool", "deform_conv2d", "nms", "unfold", "fold"),
    *("conv2d", "meta_conv2d", "meta_grouped_conv2d"),
    *("correlation", "flow", "rotated_roi_align", "deformable_attention", "plain_roi_align"),
    *("crnn", "lstm", "gru"),
)


def main() -> int:
    cpus = sorted(os.sched_getaffinity(0))
    parser = _parser(len(cpus))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in _CASES and ":" not in name]:
        parser.error(f"unknown case {unknown[0]!r}; choose from {', '.join(_CASES)}")
    if not 1 <= arguments.threads <= len(cpus) or arguments.batch < 1:
        parser.error(f"--threads must be from 1 to {len(cpus)}, and --batch at least 1")
    if conflict := _conflict(arguments):
        parser.error(conflict)

    os.sched_setaffinity(0, cpus[: arguments.threads])  # every engine's process inherits it
    options = {"winograd": arguments.winograd, "tuning_records": arguments.tuning_records}
    has_targets = (arguments.batch, arguments.threads) == (1, len(cpus))
    print(
        f"{cpu.name()}, {arguments.threads} threads, batch {arguments.batch}, {arguments.precision}"
    )
    if arguments.precision == "float32":
        right = _race_float32(arguments, options, has_targets)
    else:
        right = _race_narrow(parser, arguments, options, has_targets)
    return 0 if all(right) else 1


def _parser(cpu_count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        metavar="CASE",
        default=_CASES,
        help=f"{', '.join(_CASES)} (the default is all of these), torchvision:NAME or timm:NAME",
    )
    parser.add_argument("--threads", type=int, default=cpu_count, metavar="N")
    parser.add_argument("--batch", type=int, default=1, metavar="N")
    parser.add_argument("--no-winograd", dest="winograd", action="store_false")
    parser.add_argument(
        "--others",
        action="store_true",
        help="also torch.compile, and OpenVINO at its own precision",
    )
    parser.add_argument("--dynamic", action="store_true", help="also our build for any size")
    parser.add_argument("--peers", nargs="*", metavar="ENGINE", help="race only these")
    parser.add_argument("--tuning-records", default=(), metavar="LOG", help="default: none")
    parser.add_argument("--precision", choices=("float32", "bfloat16", "int8"), default="float32")
    narrow = parser.add_argument_group("for networks in bfloat16 or int8")
    narrow.add_argument(
        "--pretrained",
        type=Path,
        metavar="FOLDER",
        help="pretrained classifiers at the default max_error, calibrated on these photographs",
    )
    narrow.add_argument(
        "--cache", type=Path, metavar="FOLDER", help="keep and reuse the peers' quantised files"
    )
    narrow.add_argument("--prepare", action="store_true", help="only fill --cache; time nothing")
    return parser


def _conflict(arguments: argparse.Namespace) -> str | None:
    """Why the options do not go together, if they do not."""
    if arguments.prepare and not (arguments.cache and arguments.precision == "int8"):
        return "--prepare needs --cache and --precision int8"
    if arguments.precision == "float32":
        is_misused = arguments.pretrained or arguments.cache
        return "--pretrained and --cache need --precision bfloat16 or int8" if is_misused else None
    if arguments.others or arguments.dynamic:
        return "--others and --dynamic are for float32"
    others = [name for name in arguments.cases if name not in _NETWORKS and ":" not in name]
    if others and arguments.cases is not _CASES:
        return f"{others[0]} is for float32; in {arguments.precision}, name a network"
    return None


def _race_float32(
    arguments: argparse.Namespace, options: dict[str, Any], has_targets: bool
) -> list[bool]:
    from . import cases, engines, race, startup

    right = []
    for name in arguments.cases:
        print(f"\n{name}", flush=True)
        if name == "startup":
            right.append(startup.measure(arguments.batch, arguments.threads, options))
        else:
            case = cases.load(name, arguments.batch)
            others = list(engines.OTHERS) * arguments.others
            others += [engines.DYNAMIC] * arguments.dynamic
            case = dataclasses.replace(case, peers=tuple(arguments.peers or case.peers))
            if not has_targets:
                case = dataclasses.replace(case, target=None)
            right.append(race.race(case, arguments.threads, options, others))
    return right


def _race_narrow(
    parser: argparse.ArgumentParser,
    arguments: argparse.Namespace,
    options: dict[str, Any],
    has_targets: bool,
) -> list[bool]:
    from .narrow import networks, peers, speed

    known = peers.PEERS[arguments.precision]
    chosen = known if arguments.peers is None else arguments.peers
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"unknown peer {unknown[0]!r}; in {arguments.precision} there are {known}")
    usual = networks.PRETRAINED if arguments.pretrained else _NETWORKS
    right = []
    for name in usual if arguments.cases is _CASES else arguments.cases:
        try:
            if arguments.pretrained:
                network = networks.pretrained(name, arguments.batch, arguments.pretrained)
            else:
                network = networks.seeded(name, arguments.batch)
        except ValueError as error:
            parser.error(str(error))
        print(f"\n{network.spec}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            cache = arguments.cache or Path(scratch)
            contest = speed.Contest(
                arguments.precision, chosen, arguments.threads, options, cache, has_targets
            )
            right.append(contest.prepare(network) if arguments.prepare else contest.run(network))
    return right


if __name__ == "__main__":
    sys.exit(main())
