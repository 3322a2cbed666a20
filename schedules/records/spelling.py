"""One workload has many spellings: a log may state options that are at their defaults.

Only the operator knows its defaults, so a stored key is respelled when a workload is looked up.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

Options = Mapping[str, Any]

OWN_PREFIX = "custom."  # of users' operators, so that none can replace one of ours
DIGEST = "#formula"  # among such an operator's options in a key


class Keyed(Protocol):
    """What a record can be about."""

    @property
    def key(self) -> str: ...

    @property
    def defaults(self) -> Sequence[Options]:
        """For each step, the options that its key leaves out while they have these values."""


def without_defaults(key: str, defaults: Sequence[Options]) -> str:
    fields = json.loads(key)
    for (_, _, options), omitted in zip(fields.get("steps", ()), defaults):
        for name in options.keys() & omitted.keys():
            if _text(options[name]) == _text(omitted[name]):
                del options[name]
    return json.dumps(fields, sort_keys=True)


def outline(key: str) -> str:
    """The key without any option, which all its spellings share."""
    fields = json.loads(key)
    for _, _, options in fields.get("steps", ()):
        options.clear()
    return json.dumps(fields, sort_keys=True)


def may_be_alike(key: str, other: str) -> bool:
    """Whether, for all that a log shows, the two spell one workload."""
    steps = zip(*(json.loads(text).get("steps", ()) for text in (key, other)))
    return outline(key) == outline(other) and all(
        _text(first[name]) == _text(second[name])
        for (_, _, first), (_, _, second) in steps
        for name in first.keys() & second.keys()
    )


def lacks_digest(key: str) -> bool:
    """As a key with a user's operator did in the first release."""
    steps = json.loads(key).get("steps", ())
    return any(name.startswith(OWN_PREFIX) and DIGEST not in options for name, _, options in steps)


def _text(value: Any) -> str:
    """Unlike `==`, it tells 1 from 1.0 and True, and 0.0 from -0.0; and a tuple is a list."""
    return repr(list(map(_text, value)) if isinstance(value, tuple | list) else value)
