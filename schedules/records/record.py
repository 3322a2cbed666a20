"""What one line of a tuning log says, and which of many lines wins."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from tvm.target import Target

from schedules.host import threads
from schedules.kernel.knobs import Setting
from schedules.records.spelling import Options, may_be_alike, outline, without_defaults
from schedules.targets import FAST_MATH, architecture_of

VERSION = 1


class Status(StrEnum):
    TRIAL = "trial"
    FAILED = "failed"
    CONFIRMED = "confirmed"  # timed again in turns with the default: only these are ever applied
    REJECTED = "rejected"  # timed again, and not kept


class Key(NamedTuple):
    """What records are looked up by."""

    workload: str
    target: str
    threads: int
    winograd: bool = True  # False: a convolution that was tuned with Winograd ruled out

    @classmethod
    def of(cls, workload: str, target: Target, winograd: bool = True) -> "Key":
        options = json.loads(str(target))
        count = options.pop("num-cores", 0) or threads.default_count()
        if target.kind.name == "cuda":  # one thread of the host launches the kernels
            count, options[FAST_MATH] = 1, int(FAST_MATH in target.keys)
        if "mtriple" in options:  # its vendor says only who packaged LLVM
            options["mtriple"] = f"{architecture_of(target)}-linux-gnu"
        flags = [
            f"-{name}={','.join(sorted(value)) if isinstance(value, list) else value}"
            for name, value in sorted(options.items())
            if name not in ("kind", "tag", "keys", "host")
        ]
        return cls(workload, " ".join([target.kind.name, *flags]), count, winograd)

    @property
    def outline(self) -> "Key":
        return self._replace(workload=outline(self.workload))


@dataclass(frozen=True)
class Record:
    key: Key
    name: str
    status: Status
    knobs: Mapping[str, Setting]
    seconds: float | None  # of one call
    default_seconds: float | None  # of the untuned kernel, timed in turns with this one
    error: str | None
    time: float  # when it was measured, in Unix time
    spent: float  # how much of its job's time it took

    @property
    def ratio(self) -> float:
        """Its time over the default's, which stays true as a machine's speed drifts."""
        if self.seconds is None or self.default_seconds is None:
            return math.inf
        return self.seconds / self.default_seconds

    @property
    def is_trial(self) -> bool:
        return self.status in (Status.TRIAL, Status.FAILED)

    def to_json(self) -> str:
        fields = {"version": VERSION} | dataclasses.asdict(self) | self.key._asdict()
        del fields["key"], fields["workload"]  # the longest goes last
        return json.dumps(fields | {"workload": json.loads(self.key.workload)})

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Record":
        """Raises a `ValueError` that names the field at fault."""

        def get(name: str, is_valid: Any) -> Any:
            if not is_valid(value := fields.get(name)):
                found = f"cannot be {value!r:.60}" if name in fields else "is missing"
                raise ValueError(f'its "{name}" {found}')
            return value

        status = Status(get("status", lambda v: v in list(Status)))
        is_timing = (lambda v: v is None) if status is Status.FAILED else _is_positive
        key = Key(
            json.dumps(get("workload", _is_workload), sort_keys=True),
            get("target", _is(str)),
            get("threads", _is(int)),
            get("winograd", _is(bool)),
        )
        return cls(
            key,
            get("name", _is(str)),
            status,
            get("knobs", lambda v: isinstance(v, dict) and all(map(_is(int, str), v.values()))),
            get("seconds", is_timing),
            get("default_seconds", is_timing),
            get("error", _is(str, type(None))),
            get("time", _is_positive),
            get("spent", lambda v: v == 0 or _is_positive(v)),
        )


def grouped(records: Iterable[Record]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(record.key, []).append(record)
    return groups


def by_outline(records: Iterable[Record]) -> dict[Key, list[Record]]:
    """The index that `matching` takes."""
    index: dict[Key, list[Record]] = {}
    for record in records:
        index.setdefault(record.key.outline, []).append(record)
    return index


def matching(
    index: Mapping[Key, Sequence[Record]], key: Key, defaults: Sequence[Options]
) -> list[Record]:
    """The records of one workload, whichever of its `defaults` they spell out."""
    alike = index.get(key.outline, ())
    return [r for r in alike if without_defaults(r.key.workload, defaults) == key.workload]


def winner(records: Iterable[Record]) -> Record | None:
    """Of one workload's records: the fastest knobs whose latest verdict confirmed them."""
    verdicts = sorted((r for r in records if not r.is_trial), key=lambda r: r.time)
    latest = {frozenset(record.knobs.items()): record for record in verdicts}
    standing = [r for r in latest.values() if r.status is Status.CONFIRMED and r.ratio <= 1]
    return min(standing, key=lambda record: record.ratio, default=None)


def winners(records: Iterable[Record]) -> dict[Key, Record]:
    return {key: best for key, group in grouped(records).items() if (best := winner(group))}


def decisive(records: Sequence[Record]) -> list[Record]:
    """The winners, and any later verdict on their knobs under what may be another spelling."""
    best = winners(records)
    verdicts = by_outline(record for record in records if not record.is_trial)
    appeals = (
        later
        for key, record in best.items()
        for later in verdicts[key.outline]
        if later.time > record.time
        and later.knobs == record.knobs
        and may_be_alike(later.key.workload, key.workload)
    )
    return list({id(record): record for record in (*best.values(), *appeals)}.values())


def _is(*types: type) -> Any:
    return lambda value: type(value) in types


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e18


def _is_workload(value: Any) -> bool:
    operands = value.get("operands") if isinstance(value, dict) else None
    steps = value.get("steps", []) if isinstance(value, dict) else None
    return all(
        isinstance(items, list)
        and all(isinstance(i, list) and len(i) == 3 and isinstance(i[at], kind) for i in items)
        for items, at, kind in ((operands, 1, list), (steps, 2, dict))
    )
