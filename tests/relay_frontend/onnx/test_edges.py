"""What exporters write around shapes, and files that are not valid or not meant well."""

import numpy as np
import pytest

import relay_frontend as relay
from tests.onnx_models import assert_matches_onnx_runtime, noise, parsed

NUMBERS = {f"i{n}".replace("-", "_"): np.int64([n]) for n in range(-1, 4)}


def graph(inputs, nodes, outputs="y", functions="", **weights):
    """Its nodes may read `i0` to `i3`, and `i_1`, which is -1."""
    listed = ", ".join(f"float {name}" for name in outputs.split())
    model = parsed(
        f"g ({inputs}) => ({listed}) {{ {nodes} }} {functions}", 18, **NUMBERS, **weights
    )
    for output in model.graph.output:
        output.ClearField("type")
    return model


def test_an_index_past_an_axis_of_size_one():
    with pytest.raises(ValueError, match="do not lie in axis 0"):
        relay.compile(graph("float[1, 3] x", "y = Gather (x, i3)"))


def test_an_empty_list_of_axes_squeezes_a_constant_too():
    nodes = "a = Squeeze (row, none) y = Add (x, a)"
    model = graph("float[2] x", nodes, row=noise(1, 2), none=np.int64([]))
    assert_matches_onnx_runtime(model, (noise(2),))


def test_shapes_in_int32_as_tensorflow_has_them():
    nodes = """shape = Shape (x) narrow = Cast <to = 6> (shape) rows = Slice (narrow, i1, i2)
        last = Sub (rows, one) head = Slice (x, zero, last, one) tail = Gather <axis = 1> (x, last)
        count = Squeeze (rows) steps = Range (first, count, step) more = Add (steps, last)"""
    numbers = dict(zero=np.int32([0]), one=np.int32([1]), first=np.int32(0), step=np.int32(1))
    model = graph("float[unk__1, unk__2] x", nodes, "head tail more narrow", **numbers)
    assert_matches_onnx_runtime(model, (noise(2, 4),), (noise(1, 1),))


def test_clipped_sizes_and_their_powers_fold():
    nodes = """shape = Shape (x) real = Cast <to = 1> (shape) root = Pow (real, half)
        less = Sub (root, half) clipped = Clip (less, half) whole = Cast <to = 7> (clipped)
        square = Pow (whole, i2) odd = Mod (square, shape)
        widths = Mul (odd, mask) pads = Concat <axis = 0> (widths, widths)
        padded = Pad (x, pads) y = Conv (padded, weight)"""
    weights = dict(half=np.float32(0.5), mask=np.int64([0, 0, 1]), weight=noise(2, 3, 1))
    model = graph("float[1, 3, n] x", nodes, **weights)
    assert_matches_onnx_runtime(model, (noise(1, 3, 9),), (noise(1, 3, 30),))


def test_a_shape_that_comes_from_data():
    model, x = graph("float[n, 6] x, int64[3] shape", "y = Reshape (x, shape)"), noise(4, 6)
    calls = [(x, np.int64(shape)) for shape in ([0, -1, 2], [2, 0, 2], [-1, 1, 1])]
    compiled = assert_matches_onnx_runtime(model, *calls)
    for shape in ([5, -1, 1], [-1, -1, 2], [-2, -3, 4], [4, 6, 0]):
        with pytest.raises(ValueError):
            compiled(x, np.int64(shape))


def test_one_row_of_a_dynamic_axis_broadcasts():
    nodes = """last = Slice (x, i_1, end) y = Sub (x, last)
        first = Slice (x, i0, i1) shape = Shape (x) z = Expand (first, shape)"""
    model = graph("float[n, m] x", nodes, "y z", end=np.int64([2**63 - 1]))
    assert_matches_onnx_runtime(model, (noise(3, 4),), (noise(1, 1),))


def test_an_early_return_for_an_empty_tensor():
    nodes = """test = Greater (x, zero) kept = Compress (x, test) count = Size (kept)
        is_empty = Equal (count, i0)
        y = If <then_branch = a () => (float[2] z) { z = Constant <value_floats = [7.0, 8.0]> () },
            else_branch = b () => (float[?] z) { top = ReduceMax (kept) z = Sub (kept, top) }
        > (is_empty)"""
    model = graph("float[3] x", nodes, zero=np.float32(0))
    assert_matches_onnx_runtime(model, (np.float32([1, -2, 3]),), (np.float32([-1, -2, -3]),))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('y = Concat <axis = 0> (x, "", x)', "input inputs is missing"),
        ("s = SequenceConstruct (x) y = Add (s, x)", "input A cannot be a sequence"),
        ("y = SequenceAt (x, i0)", "cannot be a tensor of float32"),
        ("y = Reshape (i1, x)", "input shape cannot be a tensor of float32"),
        ("y = Softmax (i1)", "cannot be a tensor of int64"),
    ],
)
def test_an_input_of_the_wrong_kind(nodes, message):
    with pytest.raises(ValueError, match=message):
        relay.compile(graph("float[1] x", nodes))


@pytest.mark.parametrize(
    "nodes",
    [
        "y, z = Split <num_outputs = 99999999999> (x)",
        "y = LRN <size = 999999999> (x)",
        "s = SplitToSequence <axis = 1> (x) y = SequenceAt (s, i0)",
    ],
)
def test_a_node_that_would_be_unrolled_without_end(nodes):
    with pytest.raises(relay.UnsupportedOperatorError, match="4096"):
        relay.compile(graph("float[1, 999999999, 1] x", nodes))


def test_functions_that_double_with_each_call():
    header = '<domain: "mine", opset_import: ["": 18, "mine": 1]>'
    bodies = [f"b = mine.F{i + 1} (a) c = mine.F{i + 1} (b)" for i in range(30)] + ["c = Neg (a)"]
    functions = "".join(f"{header} F{i} (a) => (c) {{ {body} }}" for i, body in enumerate(bodies))
    with pytest.raises(ValueError, match="over 1,048,576 nodes"):
        relay.compile(graph("float[1] x", "y = mine.F0 (x)", functions=functions))


def test_a_formula_that_doubles_with_each_node():
    steps = "".join(f"b{i} = Add (a{i}, i1) a{i + 1} = Mul (a{i}, b{i}) " for i in range(40))
    relay.frontend.from_onnx(graph("float[n] x", f"a0 = Shape (x) {steps}", "a40"))


def test_truth_values_of_sizes_are_cast_and_compared():
    nodes = """shape = Shape (x) a = Greater (shape, i2) b = Less (shape, i2)
        y = Cast <to = 9> (a) z = Equal (a, b)"""
    assert_matches_onnx_runtime(graph("float[n] x", nodes, "y z"), (noise(2),), (noise(3),))


def test_a_size_that_is_rounded_up_stays_a_formula_of_integers():
    nodes = """shape = Shape (x) real = Cast <to = 1> (shape) part = Div (real, three)
        up = Ceil (part) whole = Cast <to = 7> (up) y = Slice (x, i0, whole)"""
    model = graph("float[n] x", nodes, three=np.float32(3))
    compiled = assert_matches_onnx_runtime(model, (noise(6),), (noise(7),))
    assert "(n + 2) // 3" in compiled.outputs[0].shape[0]


@pytest.mark.parametrize("axes", [{7: "n"}, 3, {"rows": "n"}])
def test_dynamic_shapes_of_axes_that_are_not_there(axes):
    with pytest.raises(ValueError, match="some of the 1 axes of 'x'"):
        relay.compile(graph("float[n] x", "y = Neg (x)"), (noise(2),), dynamic_shapes=(axes,))


def test_padding_for_many_strides_keeps_its_formulas_short():
    layer = """s{0} = Shape (x{0}) f{0} = Cast <to = 1> (s{0}) h{0} = Div (f{0}, two)
        c{0} = Ceil (h{0}) d{0} = Mul (c{0}, two) e{0} = Sub (d{0}, f{0}) p{0} = Relu (e{0})
        w{0} = Cast <to = 7> (p{0}) v{0} = Concat <axis = 0> (i0, w{0}) g{0} = Pad (x{0}, v{0})
        x{1} = Slice (g{0}, i1, end, i0, i2) """
    nodes = "".join(layer.format(i, i + 1) for i in range(4)) + "y = Shape (x4)"
    model = graph("float[n] x0", nodes, "y w3", two=np.float32(2), end=np.int64([2**62]))
    assert_matches_onnx_runtime(model, *((noise(n),) for n in (16, 17, 25, 40)))
