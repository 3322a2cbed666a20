"""Parsed JSON as typed values, or an error that names the field at fault and its value."""

import re
from typing import Any, TypeVar

import msgspec

_T = TypeVar("_T")

# msgspec says "Expected `int`, got `str` - at `$.weights[2].offset`", and "[...]" for a dict's key.
_MESSAGE = re.compile(r"(?P<cause>.*?)(?: - at `\$(?P<path>[\w.\[\]]*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(\w+)`")
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


def convert(document: Any, kind: type[_T]) -> _T:
    """`document` comes from `json.loads`, since msgspec's own parser refuses NaN and Infinity."""
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        if error.__cause__:  # from one of our `__post_init__`s, in our own words
            raise error.__cause__ from None
        raise ValueError(_explained(str(error), document)) from None
    except UnicodeEncodeError as error:
        raise ValueError(f"its {error.object!r:.80} is not valid text") from None


def _explained(message: str, value: Any) -> str:
    parts = _MESSAGE.fullmatch(message)
    assert parts is not None
    cause = parts["cause"]
    path = (parts["path"] or "").partition("[...]")[0]
    if missing := _MISSING.fullmatch(cause):
        path += f".{missing[1]}"
        return f'its "{path[1:]}" is missing'
    for name, index in _PATH_STEP.findall(path):
        value = value[name or int(index)]
    subject = f'its "{path[1:]}"' if path else "it"
    return f"{subject} cannot be {value!r:.80} ({cause[0].lower()}{cause[1:]})"
