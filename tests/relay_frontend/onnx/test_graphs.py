"""Graphs of several nodes: shapes that fold away, dynamic sizes, branches and refusals."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import tvm
from torch import nn
from torchvision import ops

import relay_frontend as relay
from relay_frontend import graph_executor
from tests.helpers import assert_close, kernels_of
from tests.onnx_models import assert_matches_onnx_runtime, by_onnx_runtime, exported, noise, parsed


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


ANY_IMAGE = {"x0": {0: "batch size", 2: "height", 3: "width"}}


def test_shape_arithmetic_takes_no_kernel():
    def function(x):
        batch, channels, height, width = x.shape
        rows = x.view(batch, channels // 2, 2, -1).transpose(1, 2).reshape(batch, -1, height, width)
        return rows[:, :, : height // 2].relu()

    model = exported(Lambda(function), torch.randn(2, 4, 6, 8), dynamic_axes=ANY_IMAGE)
    compiled = assert_matches_onnx_runtime(model, (noise(1, 4, 7, 3),), (noise(3, 4, 2, 1),))
    assert compiled.inputs[0].shape == ("batch_size", 4, "height", "width")
    assert not any("full" in name or "cast" in name for name in kernels_of(compiled))


def test_dynamic_resizes_pads_and_slices():
    def function(x):
        return (
            F.interpolate(x, scale_factor=0.7, mode="bilinear"),
            F.interpolate(x, scale_factor=3.0) + F.interpolate(x, [3 * n for n in x.shape[2:]]),
            F.interpolate(x, scale_factor=1.5, recompute_scale_factor=True, mode="bicubic"),
            F.pad(x, (0, x.shape[3] % 4, 1, 0), mode="replicate"),
            x.flip(2)[..., 1:-1:2],
            x + torch.arange(x.shape[3]) + torch.zeros(1, 1).expand(x.shape[2], -1),
        )

    model = exported(Lambda(function), torch.randn(2, 3, 6, 8), dynamic_axes=ANY_IMAGE)
    assert_matches_onnx_runtime(model, (noise(1, 3, 10, 20),), (noise(2, 3, 7, 3),))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_padding_that_follows_a_dynamic_size(auto_pad):
    options = f'auto_pad = "{auto_pad}", strides = [2, 3]'
    model = parsed(
        f"""g (float[n, 3, h, w] x) => (float[] a, float[] b, float[] c, float[] d) {{
            a = Conv <{options}> (x, weight)
            b = MaxPool <{options}, kernel_shape = [3, 3]> (x)
            c = AveragePool <{options}, kernel_shape = [3, 4]> (x)
            d = ConvTranspose <{options}> (x, weight)
        }}""".replace("float[] ", "float[?, ?, ?, ?] "),
        weight=noise(3, 3, 3, 4),
    )
    assert_matches_onnx_runtime(model, (noise(1, 3, 8, 9),), (noise(2, 3, 7, 11),))


@pytest.mark.parametrize(("images", "classes", "most"), [(1, 1, 5), (2, 3, 4), (1, 2, 2**63 - 1)])
def test_nms(images, classes, most):
    model = parsed(
        f"""g (float[{images}, n, 4] boxes, float[{images}, {classes}, n] scores)
            => (int64[?, 3] y) {{
            y = NonMaxSuppression (boxes, scores, most, overlap, least)
        }}""",
        most=np.int64([most]),
        overlap=np.float32([0.3]),
        least=np.float32([-0.5]),
    )
    calls = [(noise(images, n, 4), noise(images, classes, n)) for n in (60, 3)]
    assert_matches_onnx_runtime(model, *calls, (calls[0][0], calls[0][1] - 100))


def test_torchvisions_box_operators():
    def function(image, boxes, scores):
        kept = boxes[ops.nms(boxes, scores, 0.4)]
        return ops.roi_align(image, [kept], 3, 0.5, 2, aligned=True), scores.topk(2)[1]

    corners = torch.rand(9, 2, 2).mul(10).cumsum(1).flatten(1)
    args = torch.randn(1, 4, 12, 12), corners, torch.rand(9)
    compiled = relay.compile(exported(Lambda(function), *args, opset=16))
    assert_close(compiled(*args), function(*args))


BRANCHING = """g (float[n, {}] x) => (float[?, ?] y) {{
    width = Shape <start = 1> (x)
    one = Constant <value_ints = [1]> ()
    test = {}
    y = If <then_branch = a () => (float[?, ?] z) {{ z = Neg (x) }},
            else_branch = b () => (float[?, ?] z) {{ z = Add (x, bias) }}> (test)
}}"""


def test_a_branch_that_shapes_decide():
    for width in (1, 12):
        model = parsed(BRANCHING.format(width, "Equal (width, one)"), bias=noise(12))
        assert_matches_onnx_runtime(model, (noise(2, width),))


def test_a_models_own_function_and_a_users_converter():
    model = parsed(
        """g (float[2, 3] x) => (float[2, 3] y) {
            leaky = mine.Leaky <slope = 0.5> (x)
            y = mine.Scale <by = 3.0> (leaky)
        }
        <domain: "mine", opset_import: ["": 17]>
        Leaky <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    )
    scale = relay.register_op("scale", lambda x, by: tvm.te.compute(x.shape, lambda *i: x(*i) * by))
    converters = {"mine::Scale": lambda inputs, attributes: scale(*inputs, **attributes)}
    x = torch.randn(2, 3)
    assert_close(relay.compile(model, custom_convert_map=converters)(x), F.leaky_relu(x, 0.5) * 3)


@pytest.mark.parametrize(
    ("text", "opset", "names"),
    [
        (BRANCHING.format("m", "Equal (width, one)"), 17, ["If on a dynamic size"]),
        (BRANCHING.format(1, "IsNaN (x)"), 17, ["If on data"]),
        (
            "g (float[2, 2] x) => (float y) { a = Det (x) b = Relu (a) y = mine.Odd (b) }",
            17,
            ["Det", "mine::Odd"],
        ),
        (
            """g (float[2] x, int64 n) => (float[2] y) { y = Loop <body = b (int64 i, bool c,
                float[2] v) => (bool d, float[2] w) { d = Identity (c) w = Neg (v) }> (n, , x) }""",
            17,
            ["Loop"],
        ),
        ("g (float[2] x) => (float[2] y) { y = Relu (x) }", 99, ["Relu of opset 99, which is not"]),
        ("g (uint16[2] x) => (uint16[2] y) { y = Abs (x) }", 17, ["an input with dtype uint16"]),
    ],
)
def test_refusals_name_every_operator(text, opset, names):
    with pytest.raises(relay.UnsupportedOperatorError) as error:
        relay.compile(parsed(text, opset, bias=noise(12)))
    assert [found[: len(name)] for found, name in zip(error.value.operators, names)] == names


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add (x, nothing)", "Add .in y.: nothing in the model makes 'nothing'"),
        ("a = Neg (y) y = Neg (a)", "reads its own result"),
        ("y = Softmax <axis = 2> (x)", "axis 2 is out of range for 2 dimensions"),
        ("y = Relu <alpha = 2.0> (x)", "alpha"),
        ("n = Shape (x) y = Add (x, n)", "must have one dtype"),
        ("y = MatMul (x, x)", "3 features, but the weight takes 2"),
    ],
)
def test_a_graph_that_is_not_valid(nodes, message):
    with pytest.raises(ValueError, match=message):
        relay.compile(parsed(f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}"))


LINEAR = "g (float[n, 4] x) => (float[n, 3] y) { a = Relu (b) b = MatMul (x, w) y = Neg (a) }"


@pytest.mark.parametrize("freezes", [True, False])
def test_from_onnx(freezes):
    model, x = parsed(LINEAR, w=noise(4, 3)), noise(5, 4)
    mod, params = relay.frontend.from_onnx(model, {"x": x.shape}, freeze_params=freezes)
    assert list(params) == ([] if freezes else ["w"])
    module = graph_executor.GraphModule(relay.build(mod, "llvm", params)["default"](tvm.cpu()))
    module.run(x=x)
    assert_close([module.get_output(0).numpy()], by_onnx_runtime(model, x))


def test_where_sizes_come_from():
    model, x = parsed(LINEAR, w=noise(4, 3)), noise(5, 4)
    assert relay.compile(model).inputs[0].shape == ("n", 4)
    assert relay.compile(model, (x,)).inputs[0].shape == (5, 4)
    named = relay.compile(model, (x,), dynamic_shapes=({0: torch.export.Dim("rows")},))
    assert named.inputs[0].shape == ("rows", 4)
    with pytest.raises(ValueError, match=r"input 'x' is \('n', 4\) in the file, not \(4, 5\)"):
        relay.compile(model, (x.T,))
    with pytest.raises(TypeError, match="must have dtype float32, got float64"):
        relay.compile(model, (x.astype(float),))
    with pytest.raises(ValueError, match=r"no input 'data': its inputs are \['x'\]"):
        relay.frontend.from_onnx(model, {"data": x.shape})


def test_a_float16_model_keeps_its_types():
    layer, x = nn.Conv2d(16, 16, 3), torch.randn(1, 16, 8, 8)
    want = layer(x).relu().detach()
    got = relay.compile(exported(nn.Sequential(layer.half(), nn.ReLU()), x.half()))(x.half())
    assert got.dtype == torch.float16 and (got - want).norm() < 2e-3 * want.norm()


def test_verify_names_the_first_wrong_node():
    model = parsed(LINEAR, w=noise(4, 3))
    assert "matches ONNX Runtime" in str(relay.verify(model))
    wrong = {"Relu": lambda inputs, _: inputs[0]}
    report = relay.verify(model, (noise(5, 4),), custom_convert_map=wrong)
    assert not report.ok and "first operator to disagree is Relu (in a)" in str(report)


def test_the_model_is_left_as_it_was():
    model = parsed(LINEAR, w=noise(4, 3))
    before = model.SerializeToString()
    relay.verify(model)
    assert onnx.ModelProto.FromString(before) == model
