"""How often we and the peers agree with float32, on pretrained classifiers and photographs."""

import argparse
import os
import tempfile
import textwrap
from pathlib import Path

from . import cpu


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="resnet18, resnet50, vit_b_16, torchvision:NAME, timm:NAME or transformers:NAME",
    )
    parser.add_argument("--calibration", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--test", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--precision", choices=("bfloat16", "int8"), required=True)
    parser.add_argument(
        "--cache",
        type=Path,
        metavar="FOLDER",
        help="keep and reuse the peers' files and results, and float32's",
    )
    parser.add_argument("--peers-only", action="store_true", help="leave our own build out")
    arguments = parser.parse_args()
    # Not at the top, which every engine's process runs again.
    from .narrow import agreement, networks

    threads = len(os.sched_getaffinity(0))
    print(f"{cpu.name()}, {arguments.precision}")
    for name in arguments.models:
        try:
            network = networks.pretrained(name, 1, arguments.calibration)
            images = networks.photographs(arguments.test, network.preprocessing).numpy()
        except ValueError as error:
            parser.error(str(error))
        print(f"\n{network.spec}, on {len(images)} photographs", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            cache = arguments.cache or Path(scratch)
            results = agreement.measure(
                network, images, arguments.precision, threads, cache, not arguments.peers_only
            )
        print(textwrap.indent(agreement.table(results), "  "), flush=True)


if __name__ == "__main__":
    main()
