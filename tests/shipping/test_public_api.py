"""A program that follows the manual keeps working. Everything else may change."""

import json

import pytest

from tests.shipping.public_api import (
    PINNED,
    broken_promises,
    current,
    names_in_the_manuals_programs,
    shown,
    words_of_the_manual,
)


def test_every_pinned_call_still_works():
    assert broken_promises(json.loads(PINNED.read_text()), current()) == []


def test_what_is_pinned_is_what_the_manual_shows():
    public = shown(current(), words_of_the_manual())
    assert json.loads(PINNED.read_text()) == public, "run python -m tests.shipping.public_api"


def test_the_manuals_programs_use_only_pinned_names():
    pinned, used = json.loads(PINNED.read_text()), set(names_in_the_manuals_programs())
    assert "relay_frontend.compile" in used
    assert [u for u in used if not any(f"{name}.".startswith(f"{u}.") for name in pinned)] == []


def test_what_the_manual_does_not_show_is_free_to_change():
    found = {"m.f": ["x", "*", "fast=True", "debug=False"], "m.g": ["x"], "m.h": None}
    assert shown(found, {"f", "h", "fast"}) == {"m.f": ["x", "*", "fast=True"], "m.h": None}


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
