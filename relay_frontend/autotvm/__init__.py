"""Tuning, under AutoTVM's names: extract tasks, tune them into a log, and build with that log."""

from typing import TYPE_CHECKING, Any

from relay_frontend.autotvm import callback, record, task, tuner
from relay_frontend.autotvm.measure import LocalBuilder, LocalRunner, RPCRunner, measure_option
from relay_frontend.extras import naming_extras
from relay_frontend.left_out import missing
from schedules.records.history import apply_history_best

if TYPE_CHECKING:
    from schedules.tuning.tune import tune

__all__ = [
    "LocalBuilder",
    "LocalRunner",
    "RPCRunner",
    "apply_history_best",
    "callback",
    "measure_option",
    "record",
    "task",
    "tune",
    "tuner",
]


def __getattr__(name: str) -> Any:
    # Not by lazy_loader, which reaches only the modules inside a package.
    if name != "tune":
        raise missing(name, __name__)
    with naming_extras():
        from schedules.tuning.tune import tune  # applying a log does not need XGBoost

    return tune
