"""Public names, arguments and flags may be added to, but never removed or changed."""

import json

import pytest

from tests.shipping.public_api import PINNED, broken_promises, current


def test_every_pinned_call_still_works():
    assert broken_promises(json.loads(PINNED.read_text()), current()) == []


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        (["x", "size=1", "*", "exact=False"], True),
        (["x", "size=1", "step=1", "*", "fast=True", "exact=False"], True),
        (["x", "size=1", "exact=False"], True),
        (["x", "step=1", "size=1", "*", "exact=False"], False),
        (["x", "size=2", "*", "exact=False"], False),
        (["x", "*", "size=1", "exact=False"], False),
        (["data", "size=1", "*", "exact=False"], False),
        (["x", "size=1", "*", "exact=False", "layout"], False),
        (["x", "size=1"], False),
        (None, False),
    ],
)
def test_what_counts_as_a_change(now, is_kept):
    pinned = {"f": ["x", "size=1", "*", "exact=False"]}
    assert (broken_promises(pinned, {"f": now, "new": []}) == []) == is_kept
    assert broken_promises(pinned, {})
