"""The settings after a model's name, as in `best.pt,imgsz=320,conf=0.4`."""

import difflib
import re
from typing import Annotated

import msgspec

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Size = Annotated[int, msgspec.Meta(ge=1, le=2**14)]
_Label = Annotated[int, msgspec.Meta(ge=0)]
_SEPARATORS = {"imgsz": "x", "classes": "+"}  # of lists, since a comma starts the next setting
_NEXT_SETTING = re.compile(r",(?=\w+=[^/]*$)")


class Settings(msgspec.Struct, frozen=True):
    """The names and defaults are those of `predict`."""

    imgsz: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=2)] = ()
    conf: _Share = 0.25
    iou: _Share = 0.7
    max_det: _Size = 300
    classes: tuple[_Label, ...] = ()
    agnostic_nms: bool = False
    rect: bool = True
    nms: bool | None = None


def split_settings(spec: str) -> tuple[str, Settings]:
    name, *entries = _NEXT_SETTING.split(spec)
    known = Settings.__struct_fields__
    given: dict[str, str | list[str]] = {}
    for key, _, text in (entry.partition("=") for entry in entries):
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(known)}"
            raise ValueError(f"ultralytics has no setting {key!r} here; {advice}")
        given[key] = text.split(_SEPARATORS[key]) if key in _SEPARATORS else text
        try:
            msgspec.convert(given, Settings, strict=False)
        except msgspec.ValidationError as error:
            reason = str(error).partition(" - at ")[0].partition(", got")[0].replace("`", "")
            raise ValueError(
                f"cannot use {key}={text}: {reason[:1].lower()}{reason[1:]}; "
                "settings are written as in best.pt,imgsz=384x640,conf=0.4,classes=0+2,rect=false"
            ) from None
    return name, msgspec.convert(given, Settings, strict=False)
