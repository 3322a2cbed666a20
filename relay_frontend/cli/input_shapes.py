"""`--input-shapes` and `--input-dtypes`, spelled as for tvmc."""

import re

from relay_frontend.runtime.arrays import DTYPES
from relay_frontend.runtime.signature import TensorInfo

_NAME = r"""(?:"([^"]+)"|'([^']+)'|([^\s,"']+?))\s*:\s*"""
_SHAPE = re.compile(_NAME + r"\[([^\[\]]*)\][\s,]*")
_DTYPE = re.compile(_NAME + r"(\w+)(?:[\s,]+|$)")
# As other tools spell it. Taken for a name, it would make the sizes that it marks equal.
_ANY_SIZE = ("?", "-1", "none", "null", "any", "_")


def parse(shapes: str | None, dtypes: str | None = None) -> list[TensorInfo] | None:
    """The inputs that the two options describe, or None if neither was given."""
    if shapes is None:
        if dtypes is not None:
            raise ValueError("--input-dtypes needs --input-shapes")
        return None
    shape_of = _entries("--input-shapes", shapes, _SHAPE, "x:[1,3,224,224] rois:[?,5]")
    dtype_of = named_dtypes(dtypes)
    for name, dtype in dtype_of.items():
        if name not in shape_of:
            raise ValueError(f"--input-dtypes: {name!r} is not among the inputs {list(shape_of)}")
        if dtype not in DTYPES:
            raise ValueError(f"--input-dtypes: {dtype!r} is not one of {', '.join(DTYPES)}")
    return [
        TensorInfo(name, _shape(name, index, sizes), dtype_of.get(name, "float32"))
        for index, (name, sizes) in enumerate(shape_of.items())
    ]


def named_dtypes(text: str | None) -> dict[str, str]:
    return {} if text is None else _entries("--input-dtypes", text, _DTYPE, "ids:int64")


def _entries(option: str, text: str, entry: re.Pattern[str], example: str) -> dict[str, str]:
    entries: dict[str, str] = {}
    rest = text.strip()
    while rest or not entries:
        match = entry.match(rest)
        if not match:
            raise ValueError(f'{option}: cannot read {rest!r:.80}; write it like "{example}"')
        name = match[1] or match[2] or match[3]
        if name in entries:
            raise ValueError(f"{option}: {name!r} is given twice")
        entries[name] = match[4]
        rest = rest[match.end() :]
    return entries


def _shape(name: str, index: int, text: str) -> tuple[int | str, ...]:
    def size(axis: int, word: str) -> int | str:
        if word.lower() in _ANY_SIZE:
            return f"input{index}_axis{axis}"
        if re.fullmatch(r"[0-9]{1,18}", word):
            return int(word)
        if re.fullmatch(r"[A-Za-z_]\w*", word, re.ASCII):
            return word
        raise ValueError(
            f"--input-shapes: size {word!r:.40} of {name!r:.80} must be a whole number, ? or a name"
        )

    words = text.split(",") if text.strip() else []
    return tuple(size(axis, word.strip()) for axis, word in enumerate(words))
