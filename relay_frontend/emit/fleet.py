"""One model's artifacts for several CPUs, as one."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from relay_frontend.runtime.artifact import Artifact


def joined(artifacts: Iterable[Artifact]) -> Artifact:
    """They come best first. Weights with the same bytes share their memory, and are saved once."""
    known: dict[bytes, np.ndarray] = {}

    def shared(weight: np.ndarray) -> np.ndarray:
        data = weight.reshape(-1).view(np.uint8)
        first = known.setdefault(hashlib.sha256(data.data).digest(), data)
        return first.view(weight.dtype).reshape(weight.shape)

    best, *others = (replace(one, weights=tuple(map(shared, one.weights))) for one in artifacts)
    return replace(best, others=tuple(others))
