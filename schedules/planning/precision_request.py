"""The precision that a user asks for, before any model is known."""

import difflib
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

# Each precision's default `max_error`, from the widest.
MAX_ERRORS = {"float32": 0.0, "high": 0.005, "float16": 0.005, "bfloat16": 0.03, "int8": 0.1}

Precision = str | Mapping[str, str]


@dataclass(frozen=True, eq=False)
class PrecisionRequest:
    ceilings: Mapping[str, str] = field(default_factory=dict)  # by the beginnings of layers' names
    calibration: Any = None  # samples, or the `SampleFiles` that a command names
    max_error: float | None = None

    @classmethod
    def of(
        cls, precision: Precision | None, calibration: Iterable[Any] | None, max_error: float | None
    ) -> "PrecisionRequest":
        ceilings = _checked_ceilings(precision)
        if calibration is None and "int8" in ceilings.values():
            raise ValueError(
                "int8 needs calibration: give some typical inputs, such as 100 photographs"
            )
        if calibration is not None:
            _check_calibration(calibration)
        return cls(ceilings, calibration, None if max_error is None else _checked_limit(max_error))

    @property
    def is_narrow(self) -> bool:
        return narrowest(self.ceilings.values()) != "float32"


def narrowest(precisions: Iterable[str]) -> str:
    return max(precisions, key=list(MAX_ERRORS).index, default="float32")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of an error's message, if one of `known` is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _checked_ceilings(precision: Precision | None) -> dict[str, str]:
    if precision is None:
        return {}
    ceilings = dict(precision) if isinstance(precision, Mapping) else {"": precision}
    for name, word in ceilings.items():
        if not isinstance(name, str) or not isinstance(word, str):
            raise TypeError(
                'precision is a string such as "bfloat16", or a dict of those by the names of '
                f"layers, not {precision!r:.200}"
            )
        if word not in MAX_ERRORS:
            where = f" for {name!r}" if name else ""
            raise ValueError(
                f"unknown precision {word!r}{where}: choose from {', '.join(MAX_ERRORS)}"
                + did_you_mean(word, MAX_ERRORS)
            )
    return {name.removesuffix("."): word for name, word in ceilings.items()}


def _check_calibration(calibration: Any) -> None:
    can_iterate = isinstance(calibration, Iterable) or hasattr(calibration, "__getitem__")
    if not can_iterate or isinstance(calibration, str | bytes | os.PathLike | Mapping):
        raise TypeError(
            "calibration is an iterable of samples, each a tuple of the model's arguments, "
            f"not {type(calibration).__name__}"
        )


def _checked_limit(max_error: Any) -> float:
    if isinstance(max_error, bool) or not isinstance(max_error, numbers.Real):
        raise TypeError(f"max_error is a number such as 0.05, not {max_error!r}")
    if not float(max_error) >= 0:
        raise ValueError(f"max_error must be at least 0, not {max_error}")
    return float(max_error)
