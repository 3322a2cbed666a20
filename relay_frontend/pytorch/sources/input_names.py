"""Whether the names in `--input-shapes` are the model's, or the user's own."""

import difflib
import re
from collections.abc import Sequence

_NEAR = 0.75  # how alike a name of four letters stays when two of them are swapped


def are_the_models(
    names: Sequence[str], positional: Sequence[str], keywords: Sequence[str]
) -> bool:
    """If they are not, they go by position. Names that could be meant either way are refused."""
    known = list(dict.fromkeys([*positional, *keywords]))
    unknown = [name for name in names if name not in known]
    if not unknown:
        return True
    # Each name's parameter; past the last of them, `*args` takes the rest.
    places = dict(zip(names, positional))
    for name in unknown if len(known) > 1 else ():
        meant = _nearest(name, known)
        if meant and not (meant == places.get(name) and re.fullmatch(rf"{meant}_?\d+", name)):
            raise ValueError(
                f"--input-shapes names {name!r}, but the model takes {known}; "
                f"did you mean {meant!r}?"
            )
    own = [name for name in names if name in known]
    if own and places != {name: name for name in own}:
        raise ValueError(
            f"--input-shapes names {own[0]!r} and {unknown[0]!r}, but the model takes {known}; "
            "use its names for all the inputs, or for none"
        )
    return False


def _nearest(name: str, known: Sequence[str]) -> str | None:
    folded = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(name.casefold(), folded, 1, _NEAR)
    return folded[close[0]] if close else None
