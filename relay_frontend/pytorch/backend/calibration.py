"""The user's samples of the model's argument, as calls of the graph that TorchDynamo made of it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from relay_frontend.pytorch.backend.layouts import formula


def calls_on(
    samples: Iterable[Any], args: Sequence[Any], traced: Sequence[Any], data: Sequence[int]
) -> Iterator[list[Any]]:
    """`args` with each sample at the one place in `data`, and its sizes where they are passed."""
    if len(data) != 1:
        raise ValueError(
            f"with calibration, torch.compile takes a model of one tensor, not of {len(data)}, "
            "since it does not show which is which; use relay.compile"
        )
    (place,) = data
    for number, sample in enumerate(samples):
        tensor, *others = sample if isinstance(sample, tuple | list) else [sample]
        if others or getattr(tensor, "ndim", None) != args[place].ndim:
            raise ValueError(
                f"calibration sample {number} must be one tensor of {args[place].ndim} axes"
            )
        sizes = dict(zip(map(formula, traced[place].shape), tensor.shape))
        call = [
            arg if isinstance(arg, Tensor) else sizes.get(formula(fake), arg)
            for arg, fake in zip(args, traced)
        ]
        call[place] = torch.as_tensor(tensor)
        yield call
