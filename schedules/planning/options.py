"""How a build is to go, as one object that every frontend makes and every pass is given."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tvm.target import Target

from schedules.host.cuda_driver import capability_of
from schedules.planning.narrowing import Narrowing
from schedules.planning.precision_request import Precision, PrecisionRequest
from schedules.records.history import History, Logs
from schedules.targets import ONE_CPU_AT_A_TIME, TargetLike, gpus_of, parse_target, parse_targets

Folder = str | os.PathLike[str]
_FIRST_NARROW_GPU = 80  # the capability that our tensor-core kernels need


@dataclass(frozen=True)
class BuildOptions:
    target: Target
    history: History = field(default_factory=lambda: History({}))
    winograd: bool = True  # whether it may be used
    dump_ir: Folder | None = None
    precision: PrecisionRequest = field(default_factory=PrecisionRequest)
    narrowing: Narrowing | None = None  # what a narrow build makes of that, for one of its trials
    lesser_targets: tuple[Target, ...] = ()  # other CPUs that the same file is for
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
        parsed, *lesser = parse_targets(target)
        if request.is_narrow:
            _warn_if_held_back(gpus_of(parsed))
        history = History.of(tuning_records)
        return cls(parsed, history, winograd, dump_ir, request, lesser_targets=tuple(lesser))

    def require_one_target(self) -> None:
        if self.lesser_targets:
            raise ValueError(ONE_CPU_AT_A_TIME)


def _warn_if_held_back(gpus: tuple[str, ...]) -> None:
    if gpus and capability_of(gpus[0]) < _FIRST_NARROW_GPU <= capability_of(gpus[-1]):
        warnings.warn(
            f"one file's kernels are planned for its oldest GPU, and {gpus[0]} multiplies only in "
            f"float32, so {gpus[-1]} will too; compile a file for each",
            stacklevel=4,
        )
