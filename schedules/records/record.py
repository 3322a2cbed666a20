"""What one line of a tuning log says, and which of many lines wins."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

import msgspec
from tvm.target import Target

from schedules.host import typed_json
from schedules.kernel.knobs import Setting
from schedules.records.spelling import Options, may_be_alike, outline, without_defaults
from schedules.targets import FAST_MATH, architecture_of, thread_count_of

VERSION = 1

_MOST_SECONDS = 1e18  # so that sums of them stay finite
_Seconds = Annotated[float, msgspec.Meta(gt=0, lt=_MOST_SECONDS)]


class Status(StrEnum):
    TRIAL = "trial"
    FAILED = "failed"
    CONFIRMED = "confirmed"  # won again, interleaved with the default: only these are applied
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
        options.pop("num-cores", None)
        count = thread_count_of(target)
        if target.kind.name == "cuda":  # one thread of the host launches the kernels
            count = 1
            options[FAST_MATH] = int(FAST_MATH in target.keys)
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
    default_seconds: float | None  # of the untuned kernel, timed in the same rounds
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

        line = typed_json.convert(fields, _Line)
        for name in ("seconds", "default_seconds"):
            if (getattr(line, name) is None) != (line.status is Status.FAILED):
                found = f"cannot be {fields[name]!r}" if name in fields else "is missing"
                raise ValueError(f'its "{name}" {found}, for its status is "{line.status}"')
        workload = json.dumps(fields["workload"], sort_keys=True)
        return cls(
            Key(workload, line.target, line.threads, line.winograd),
            line.name,
            line.status,
            line.knobs,
            line.seconds,
            line.default_seconds,
            line.error,
            line.time,
            line.spent,
        )


class _Workload(msgspec.Struct):
    """As much of a key as is ever taken apart."""

    operands: list[tuple[str, list[Any], str]]
    steps: list[tuple[str, list[int], dict[str, Any]]] = []


class _Line(msgspec.Struct):
    """A record's fields, as docs/file-formats.md lists them."""

    name: str
    status: Status
    knobs: dict[str, Setting]
    time: _Seconds
    spent: Annotated[float, msgspec.Meta(ge=0, lt=_MOST_SECONDS)]
    target: str
    threads: int
    winograd: bool
    workload: _Workload
    seconds: _Seconds | None = None
    default_seconds: _Seconds | None = None
    error: str | None = None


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


def _latest_verdicts(records: Iterable[Record]) -> list[Record]:
    """One for each set of knobs."""
    verdicts = sorted((r for r in records if not r.is_trial), key=lambda r: r.time)
    return list({frozenset(record.knobs.items()): record for record in verdicts}.values())


def winner(records: Iterable[Record]) -> Record | None:
    """Of one workload's records: the fastest knobs whose latest verdict confirmed them."""
    latest = _latest_verdicts(records)
    standing = [r for r in latest if r.status is Status.CONFIRMED and r.ratio <= 1]
    return min(standing, key=lambda record: record.ratio, default=None)


def winners(records: Iterable[Record]) -> dict[Key, Record]:
    return {key: best for key, group in grouped(records).items() if (best := winner(group))}


def decisive(records: Sequence[Record]) -> list[Record]:
    """Enough of `records` for every build to choose as it does from them all.

    That is a key's winner; or, if another key may spell the same workload, all its latest verdicts.
    """
    kept: list[Record] = []
    for verdicts in by_outline(record for record in records if not record.is_trial).values():
        groups = grouped(verdicts)
        for key, group in groups.items():
            if any(may_be_alike(key.workload, other.workload) for other in groups.keys() - {key}):
                kept += _latest_verdicts(group)
            elif best := winner(group):
                kept.append(best)
    return kept
