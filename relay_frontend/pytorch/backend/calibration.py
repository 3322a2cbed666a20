"""The user's samples of the model's argument, as calls of the graph that TorchDynamo made of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from relay_frontend.accuracy.output_error import OutputError
from relay_frontend.pytorch.backend.layouts import formula
from relay_frontend.runtime import arrays
from relay_frontend.runtime.runner import Runner
from schedules.tuning.closeness import LIMIT

_SLACK = 2  # one input may fare worse than all the samples together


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


def require_typical(
    runner: Runner, graph: Callable[[list[Tensor]], Sequence[Any]], inputs: list[Tensor]
) -> None:
    """Code that TorchDynamo skips may stand between the model's argument and the graph's."""
    record = runner.artifact.precision
    if record is None or record.max_error is None:
        return
    error = OutputError(runner.artifact.signature)
    with torch.no_grad():
        sides = runner.run(inputs), map(torch.as_tensor, graph(inputs))
        error.add(*(list(map(arrays.to_numpy, side)) for side in sides))
    if (worst := error.worst() or 0) > max(_SLACK * record.max_error, LIMIT):
        raise ValueError(
            f"this call's error is {worst:.2g}, far past max_error={record.max_error:g}, so the "
            "calibration is unlike what the captured graph is given; calibrate on such inputs"
        )
