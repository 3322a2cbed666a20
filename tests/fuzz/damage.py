"""Ways to damage a file, and what a reader may answer."""

import contextlib
import copy
import io

from hypothesis import settings
from hypothesis import strategies as st

from relay_frontend.cli import main

ODD_VALUES = st.sampled_from(
    [
        *(None, True, False, 0, 1, -1, 3, 2**31, 2**63, -(2**70), 10**400, 0.5, 1e-50, 1e300),
        *(float("nan"), float("inf"), "", "x", "0", "n +", "1 // 0", "{", "a\nb", "\0", "\ud800"),
        *("float64", "tensor", "list", "cuda", [], [[]], [1], ["x"], [None, None], {}, {"x": 1}),
    ]
)


def examples(count):
    """That many, or twenty times as many with `--hypothesis-profile long`."""
    return settings(max_examples=count * settings().max_examples // 20)


@st.composite
def damaged(draw, data):
    """`data` with a few bytes changed, added or dropped, most often near its ends."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(-200, 200) | st.integers(0, len(data))) % (len(data) + 1)
        new = draw(st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, b"9" * 9, b"-", b"\n"]))
        data[at : at + draw(st.sampled_from([len(new)] * 5 + [0, 1, len(data)]))] = new
    return bytes(data)


@st.composite
def edited(draw, document):
    """A JSON `document` with one of its parts replaced, dropped or repeated."""
    root = parent = [copy.deepcopy(document)]
    key = 0
    while isinstance(part := parent[key], dict | list) and part and draw(st.integers(0, 7)) < 7:
        keys = list(part) if isinstance(part, dict) else range(len(part))
        parent, key = part, draw(st.sampled_from(keys))
    edit = draw(st.sampled_from(["replace"] * 6 + ["drop", "repeat"]))
    if edit == "replace" or parent is root:
        parent[key] = draw(ODD_VALUES)
    elif edit == "drop":
        del parent[key]
    elif isinstance(parent, list):
        parent.append(parent[key])
    else:
        parent[f"{key}2"] = parent[key]
    return root[0]


def command(*words, naming):
    """Whether a command works. If not, it says in one line what is wrong with one of `naming`."""
    errors = io.StringIO()
    with contextlib.redirect_stderr(errors), contextlib.redirect_stdout(io.StringIO()):
        status = main(list(map(str, words)))
    lines = errors.getvalue().splitlines()
    assert all(line.startswith("topi-ext: ") for line in lines), lines
    failures = [line for line in lines if line.startswith("topi-ext: error: ")]
    assert len(failures) == status, lines
    for line in failures:
        # The command shows an error's type only when it did not expect that error.
        assert not line.split()[2].endswith(("Error:", "error:")), line
        assert any(str(name) in line for name in naming), line
    return status == 0
