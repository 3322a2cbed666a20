"""What the passes are told about the build."""

from dataclasses import dataclass

from tvm.target import Target

from schedules.tuning.history import History


@dataclass(frozen=True)
class Settings:
    target: Target
    winograd: bool
    history: History
