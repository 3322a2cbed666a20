"""How a build is to go, as one object that every frontend makes and every pass is given."""

import os
from dataclasses import dataclass, field

from tvm.target import Target

from schedules.planning.narrowing import Narrowing
from schedules.records.history import History, Logs
from schedules.targets import TargetLike, parse_target

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class BuildOptions:
    target: Target
    history: History = field(default_factory=lambda: History({}))
    winograd: bool = True  # whether it may be used
    dump_ir: Folder | None = None
    narrowing: Narrowing | None = None  # None: all in float32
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
    ) -> "BuildOptions":
        """From the arguments of `relay.build`, as users spell them."""
        return cls(parse_target(target), History.of(tuning_records), winograd, dump_ir)
