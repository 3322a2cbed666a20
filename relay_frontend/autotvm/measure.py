"""Where and how long a tuner's trials run, and what each gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from schedules.records.record import Record, Status
from schedules.tuning.config_space import Config
from schedules.tuning.task import Task

_RUNTIME_ERROR = 4  # AutoTVM's number for a trial that failed on its device


@dataclass
class LocalBuilder:
    """Kernels are built one at a time, by the process that then times them."""

    timeout: float = 10
    n_parallel: int | None = None
    build_kwargs: dict[str, Any] | None = None
    build_func: Any = "default"
    do_fork: bool = False
    runtime: Any = None

    def __post_init__(self) -> None:
        _refuse(self, "build_kwargs", "runtime")
        if self.build_func != "default":
            raise ValueError(f"build_func can only be 'default', not {self.build_func!r}")


@dataclass
class LocalRunner:
    """A trial has at least `repeat` rounds. The tuner sizes them itself, and cools the weights."""

    timeout: float = 10
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0.1
    enable_cpu_cache_flush: bool = False
    module_loader: Any = None

    def __post_init__(self) -> None:
        _refuse(self, "module_loader")


@dataclass
class RPCRunner:
    """As `LocalRunner`, on the servers with this `key` at the tracker on `host` and `port`."""

    key: str
    host: str
    port: int
    priority: int = 1
    timeout: float = 10
    n_parallel: int | None = None
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0.1
    enable_cpu_cache_flush: bool = False
    module_loader: Any = None

    def __post_init__(self) -> None:
        _refuse(self, "module_loader")


def measure_option(
    builder: LocalBuilder | str, runner: LocalRunner | RPCRunner | str
) -> dict[str, Any]:
    """Either may be "local", for its defaults."""
    builder = LocalBuilder() if builder == "local" else builder
    runner = LocalRunner() if runner == "local" else runner
    if not isinstance(builder, LocalBuilder) or not isinstance(runner, LocalRunner | RPCRunner):
        raise TypeError(
            "measure_option takes a LocalBuilder, and then a LocalRunner or an RPCRunner; "
            f"not {builder!r:.80} and {runner!r:.80}"
        )
    return {"builder": builder, "runner": runner}


class MeasureInput(NamedTuple):
    target: Any
    task: Task | None  # None if it was read from a log
    config: Config


class MeasureResult(NamedTuple):
    costs: tuple[Any, ...]  # the seconds of one call, or why it failed
    error_no: int
    all_cost: float
    timestamp: float
    record: Record  # its line of the log


def measured(record: Record, task: Task | None = None) -> tuple[MeasureInput, MeasureResult]:
    has_failed = record.status is Status.FAILED
    costs = (record.error if has_failed else record.seconds,)
    return (
        MeasureInput(task.target if task else record.key.target, task, dict(record.knobs)),
        MeasureResult(costs, _RUNTIME_ERROR * has_failed, record.spent, record.time, record),
    )


def _refuse(options: object, *names: str) -> None:
    for name in names:
        if getattr(options, name):
            raise ValueError(f"{type(options).__name__} cannot take {name}: leave it out")
