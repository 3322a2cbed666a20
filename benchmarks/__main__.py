"""Race against eager PyTorch, ONNX Runtime and OpenVINO, in float32 on the same cores."""

import argparse
import dataclasses
import os
import platform
import re
import sys
from pathlib import Path

_CASES = (
    *("vgg16", "resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "vit_b_16"),
    *("ssd300_vgg16", "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn", "startup", "overhead"),
    *("roi_align", "adaptive_roi_align", "roi_pool", "deform_conv2d", "nms", "unfold", "fold"),
    *("conv2d", "meta_conv2d", "meta_grouped_conv2d"),
)


def main() -> int:
    cpus = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        metavar="CASE",
        default=_CASES,
        help=f"{', '.join(_CASES)} (the default is all of these), torchvision:NAME or timm:NAME",
    )
    parser.add_argument("--threads", type=int, default=len(cpus), metavar="N")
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
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in _CASES and ":" not in name]:
        parser.error(f"unknown case {unknown[0]!r}; choose from {', '.join(_CASES)}")
    if not 1 <= arguments.threads <= len(cpus) or arguments.batch < 1:
        parser.error(f"--threads must be from 1 to {len(cpus)}, and --batch at least 1")

    os.sched_setaffinity(0, cpus[: arguments.threads])  # every engine's process inherits it
    from . import cases, engines, overhead, race, startup

    options = {"winograd": arguments.winograd, "tuning_records": arguments.tuning_records}
    print(f"{_cpu_name()}, {arguments.threads} threads, batch {arguments.batch}, float32")
    right = []
    for name in arguments.cases:
        print(f"\n{name}", flush=True)
        if name == "startup":
            right.append(startup.measure(arguments.batch, arguments.threads, options))
        elif name == "overhead":
            right.append(overhead.measure())
        else:
            case = cases.load(name, arguments.batch)
            others = list(engines.OTHERS) * arguments.others
            others += [engines.DYNAMIC] * arguments.dynamic
            case = dataclasses.replace(case, peers=tuple(arguments.peers or case.peers))
            if (arguments.batch, arguments.threads) != (1, len(cpus)):  # the aims are for these
                case = dataclasses.replace(case, target=None)
            right.append(race.race(case, arguments.threads, options, others))
    return 0 if all(right) else 1


def _cpu_name() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()


if __name__ == "__main__":
    sys.exit(main())
