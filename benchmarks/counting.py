"""`python -m benchmarks.counting FOLDER`: medians, `unique` and histograms beside PyTorch's.

Models are kept in FOLDER, and compiled only if they are not there.
"""

import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import relay_frontend as relay

_ROUNDS = 7
_ALL = {"return_inverse": True, "return_counts": True}


def cases() -> dict[str, tuple[Callable[[torch.Tensor], Any], torch.Tensor]]:
    torch.manual_seed(0)
    image, labels = torch.randn(1024, 1024), torch.randint(21, (1024, 1024))
    return {
        "median of 1M": (lambda x: x.median(), image),
        "median of 1024 rows of 1024": (lambda x: x.median(1)[0], image),
        "median of 8192 rows of 128": (lambda x: x.view(-1, 128).median(1)[0], image),
        "3x3 median filter": (
            lambda x: x.unfold(0, 3, 1).unfold(1, 3, 1).flatten(2).median(2)[0],
            image[:512, :512].clone(),
        ),
        "unique of 1M labels": (lambda x: x.unique(), labels),
        "unique of 1M floats, inverse, counts": (lambda x: x.unique(**_ALL), image),
        "unique of 64K rows of 3": (
            lambda x: x.unique(dim=0, **_ALL),
            torch.randint(40, (65536, 3)),
        ),
        "histc of 1M": (lambda x: x.histc(256), image),
        "bincount of 1M": (lambda x: x.flatten().bincount(), labels),
    }


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, (name, (function, x)) in enumerate(cases().items()):
        if not (path := folder / f"{number}.tvm").exists():
            relay.compile(function, (x,)).save(path)
        engines = relay.load(path), function
        torch.testing.assert_close(*(engine(x) for engine in engines), rtol=0, atol=0)
        rounds = [[_seconds(engine, x) for engine in engines] for _ in range(_ROUNDS)]
        ours, theirs = (1e3 * statistics.median(times) for times in zip(*rounds))
        print(f"{name:38} {ours:7.2f} ms, PyTorch {theirs:7.2f} ms: {theirs / ours:5.2f}x")


def _seconds(engine: Callable[[torch.Tensor], Any], x: torch.Tensor) -> float:
    return timeit.timeit(lambda: engine(x), number=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
