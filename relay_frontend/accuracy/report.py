"""What `verify` answers, and how it judges a narrow model: by the error that a build measures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from relay_frontend.accuracy.output_error import OutputError
from relay_frontend.runtime import arrays
from relay_frontend.runtime.model import Model, runner_of
from schedules.planning.precision_request import MAX_ERRORS, PrecisionRequest, narrowest
from schedules.tuning.closeness import LIMIT

ROUNDS_TOO_MUCH = (
    "it does in float32, so the narrow layers round too much; "
    "lower max_error, or calibrate on inputs like this one"
)
# `max_error` bounds the error on all the samples together, and one input may fare worse.
_SLACK = 2


class Verdict(Protocol):
    @property
    def ok(self) -> bool: ...


@dataclass(frozen=True)
class Report:
    """Each output's largest error as a share of a value's scale, and where a wrong one starts."""

    errors: dict[str, float]
    cause: str | None = None
    detections: Sequence[Verdict] = field(default_factory=list)
    """One for each dict of detections."""
    norm_limit: float | None = None
    """For a narrow model, whose `errors` are measured as its `max_error` is."""
    reference: str = "PyTorch"

    @property
    def ok(self) -> bool:
        are_close = all(error <= (self.norm_limit or LIMIT) for error in self.errors.values())
        return are_close and all(image.ok for image in self.detections)

    def __str__(self) -> str:
        verdict = (
            f"matches {self.reference}"
            if self.ok
            else f"does not match {self.reference}: {self.cause}"
        )
        if self.norm_limit:
            rows = [f"  {name}: an error of {error:.1e}" for name, error in self.errors.items()]
            nothing = "  neither finds anything, so this example shows little"
            return "\n".join([f"{verdict} (limit {self.norm_limit:g})", *(rows or [nothing])])
        rows = [f"  {name}: {describe(error)}" for name, error in self.errors.items()]
        limit = f" (limit {LIMIT:.0e})" if self.ok and rows else ""
        rows += [f"  image {number}: {found}" for number, found in enumerate(self.detections)]
        return "\n".join([verdict + limit, *rows])


def describe(error: float) -> str:
    if math.isinf(error):
        return "with a different shape, NaN, infinity, zero or integer"
    return f"off by {error:.1e} of its scale"


def norm_limit(own: str, model: Model, request: PrecisionRequest) -> float | None:
    """None if all is in float32, and so can be compared element by element."""
    narrow = [layer.asked for layer in model.precision.layers if layer.arithmetic != "float32"]
    limit = MAX_ERRORS[narrowest(narrow)]
    if narrow and request.max_error is not None and request.max_error < math.inf:
        limit = request.max_error
    return _SLACK * max(limit, MAX_ERRORS[own]) or None


def norm_errors(model: Model, ours: Sequence[Any], theirs: Sequence[Any]) -> dict[str, float]:
    error = OutputError(runner_of(model).artifact.signature)
    error.add(*(list(map(arrays.to_numpy, side)) for side in (ours, theirs)))
    return error.by_output()
