"""How a build is to go, as one object that every frontend makes and every pass is given."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tvm.target import Target

from schedules.planning.narrowing import Narrowing
from schedules.planning.precision_request import Precision, PrecisionRequest
from schedules.records.history import History, Logs
from schedules.targets import TargetLike, parse_target

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class BuildOptions:
    target: Target
    history: History = field(default_factory=lambda: History({}))
    winograd: bool = True  # whether it may be used
    dump_ir: Folder | None = None
    precision: PrecisionRequest = field(default_factory=PrecisionRequest)
    narrowing: Narrowing | None = None  # what a narrow build makes of that, for one of its trials
    # Where `prepare` runs: on this machine, whatever the target.
    preparing: Target = field(default_factory=lambda: parse_target("llvm"))

    @classmethod
    def of(
        cls,
        target: TargetLike = "llvm",
        tuning_records: Logs | None = None,
        *,
        winograd: bool = True,
        dump_ir: Folder | None = None,
        precision: Precision | None = None,
        calibration: Iterable[Any] | None = None,
        max_error: float | None = None,
    ) -> "BuildOptions":
        """From the arguments of `relay.build`, as users spell them."""
        request = PrecisionRequest.of(precision, calibration, max_error)
        return cls(parse_target(target), History.of(tuning_records), winograd, dump_ir, request)
