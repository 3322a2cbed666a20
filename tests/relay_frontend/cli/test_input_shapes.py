import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_frontend.cli.input_shapes import parse
from relay_frontend.runtime.signature import TensorInfo


def test_shapes_names_and_dtypes():
    inputs = parse("""in:0:[batch, 3,?], "my ids[0]": [-1] größe:[]""", "'my ids[0]':int64")
    assert inputs == [
        TensorInfo("in:0", ("batch", 3, "input0_axis2"), "float32"),
        TensorInfo("my ids[0]", ("input1_axis0",), "int64"),
        TensorInfo("größe", (), "float32"),
    ]


@pytest.mark.parametrize("word", ["None", "none", "null", "Any", "_", "-1"])
def test_other_spellings_of_any_size(word):
    assert parse(f"x:[1,3,{word},{word}]") == parse("x:[1,3,?,?]")


@pytest.mark.parametrize(
    ("shapes", "dtypes", "message"),
    [
        ("", None, "cannot read ''"),
        ("x:[1] 1,3,8", None, "cannot read '1,3,8'"),
        ("x:[1,2.5]", None, r"size '2\.5' of 'x'"),
        ("x:[1] x:[2]", None, "'x' is given twice"),
        ("x:[1]", "y:int64", "'y' is not among"),
        ("x:[1]", "x:float8", "'float8' is not one of"),
        (None, "x:int64", "needs --input-shapes"),
    ],
)
def test_mistakes_are_named(shapes, dtypes, message):
    with pytest.raises(ValueError, match=message):
        parse(shapes, dtypes)


@given(st.text("x:[]1,?-² '\""))
def test_any_text_gives_inputs_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert parse(text)
