"""Compiled formulas of sizes, against the runtime's Python reading of the same text."""

import ctypes
import itertools
import random

import pytest
from tvm import te, tirx

from relay_frontend.emit.native.formulas import Formulas
from relay_frontend.runtime.signature import Condition
from schedules import codegen
from schedules.codegen.linking import Entry
from schedules.targets import parse_target

SYMBOLS = {"a": 0, "b": 1}
SIZES = list(itertools.product([0, 1, 2, 3, 7, 64], repeat=2))


def values_of(write, tmp_path):
    """For each of `SIZES`, the value of each term that `write` gives."""
    formulas = Formulas("sizes", SYMBOLS)
    terms = write(formulas)
    for place, term in enumerate(terms, len(SYMBOLS)):
        formulas.store(term, place)
    entry = Entry(str(formulas).replace("define private", "define"), ())
    (path := tmp_path / "sizes.so").write_bytes(
        codegen.link_with_runtime({}, parse_target("llvm"), entry)
    )
    function = ctypes.CDLL(str(path)).sizes
    for sizes in SIZES:
        numbers = (ctypes.c_int64 * (len(SYMBOLS) + len(terms)))(*sizes)
        function(numbers)
        yield dict(zip(SYMBOLS, sizes)), numbers[len(SYMBOLS) :]


def number(choose, depth):
    if not depth:
        return choose(["a", "b", "a", "b", "0", "1", "3", "-2"])
    forms = [f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "//", "%")]
    forms += ["min({}, {})", "max({}, {}, 1)", "(-{})", "floor({} * 0.3)", "ceil({} / {})"]
    forms += ["trunc({} / 1.5)"]
    return choose(forms).format(*(number(choose, choose(range(depth))) for _ in range(2)))


def condition(choose, depth):
    if not depth:
        forms = [f"{{}} {sign} {{}}" for sign in ("==", "!=", "<", "<=", ">", ">=")] + [
            "{} < {} <= {}"
        ]
        return choose(forms).format(*(number(choose, 3) for _ in range(3)))
    form = choose(["({}) and ({})", "({}) or ({})", "not ({})"])
    return form.format(*(condition(choose, depth - 1) for _ in range(2)))


def test_conditions_hold_where_python_says_so_even_if_they_divide_by_zero(tmp_path):
    choose = random.Random(0).choice
    texts = [condition(choose, n % 3) for n in range(150)]
    for sizes, found in values_of(lambda formulas: list(map(formulas.condition, texts)), tmp_path):
        assert dict(zip(texts, found)) == {t: Condition(t, "").holds(sizes) for t in texts}, sizes


def test_sizes_in_tir(tmp_path):
    a, b = te.var("a", "int64"), te.var("b", "int64")
    cases = [
        ((a - 5) // (b + 1), lambda a, b: (a - 5) // (b + 1)),
        ((a - 5) % (-1 - b), lambda a, b: (a - 5) % (-1 - b)),
        (tirx.truncdiv(a - 5, 2), lambda a, b: int((a - 5) / 2)),
        (tirx.Select(tirx.Not(a < b), a * 2, b), lambda a, b: b if a < b else a * 2),
        (tirx.if_then_else(a > 0, b // a, b - 1), lambda a, b: b // a if a else b - 1),
        (tirx.round(a.astype("float64") / 2).astype("int64"), lambda a, b: round(a / 2)),
        (tirx.sqrt((a * b).astype("float64")).astype("int64"), lambda a, b: int((a * b) ** 0.5)),
    ]
    for sizes, found in values_of(lambda formulas: [formulas.size(e) for e, _ in cases], tmp_path):
        assert found == [expected(**sizes) for _, expected in cases], sizes


def test_what_cannot_be_worked_out_is_named():
    with pytest.raises(NotImplementedError, match="popcount"):
        Formulas("sizes", SYMBOLS).size(tirx.popcount(te.var("a", "int64")))
    with pytest.raises(ValueError, match="the size c is needed"):
        Formulas("sizes", SYMBOLS).condition("c > 1")
