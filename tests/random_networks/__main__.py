"""Compare seeded random networks with PyTorch.

python -m tests.random_networks 0 1000      # seeds 0 to 999
"""

import argparse
import sys
import warnings
from collections import Counter

from tests.random_networks.judging import outcome
from tests.random_networks.network import Network


def main():
    parser = argparse.ArgumentParser(description="Compare random networks with PyTorch.")
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument(
        "--target", action="append", help="given more than once, the seeds take them in turn"
    )
    options, counts = parser.parse_args(), Counter()
    targets = options.target or ["llvm"]
    warnings.filterwarnings("ignore", "Using padding='same'")
    for seed in range(options.start, options.stop):
        target = targets[seed % len(targets)]
        print(f"seed {seed} ({target}):", end=" ", flush=True)  # first, so that a crash has a seed
        network = Network(seed)
        verdict, reason = outcome(network, target)
        print(verdict, reason[:500], *[f"\n{network}"] * (verdict != "right"), flush=True)
        counts[verdict] += 1
    print(dict(counts))
    return 1 if counts["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
