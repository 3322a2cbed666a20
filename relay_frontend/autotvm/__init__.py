"""Tuning, under AutoTVM's names: extract tasks, tune them into a log, and build with that log."""

from typing import TYPE_CHECKING, Any

from relay_frontend.autotvm import task
from relay_frontend.extras import naming_extras
from schedules.records.history import apply_history_best

if TYPE_CHECKING:
    from schedules.tuning.tune import tune

__all__ = ["apply_history_best", "task", "tune"]


def __getattr__(name: str) -> Any:
    # Not by lazy_loader, which reaches only the modules inside a package.
    if name != "tune":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with naming_extras():
        from schedules.tuning.tune import tune  # applying a log does not need XGBoost

    return tune
