"""What the passes are told about the build."""

from dataclasses import dataclass, field

from tvm.target import Target

from schedules.targets import parse_target
from schedules.tuning.history import History


@dataclass(frozen=True)
class Settings:
    target: Target
    winograd: bool
    history: History
    # Where `prepare` runs: on this machine, whatever the target.
    preparing: Target = field(default_factory=lambda: parse_target("llvm"))
