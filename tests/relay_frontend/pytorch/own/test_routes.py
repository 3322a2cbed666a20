"""One registration serves every route, for a torch operator and for an autograd function."""

import numpy as np
import pytest
import torch
from torch import nn
from tvm import te

import relay_frontend as relay
from examples import correlation
from relay_frontend.cli import main
from tests.helpers import assert_close, assert_matches_torch

X = torch.randn(3, 8)


def halves(x, gain, factor=2.0):
    half = x.shape[1] // 2
    shape = x.shape[0], half

    def part(start):
        return te.compute(shape, lambda i, j: x[i, j + start] * gain[j] * factor)

    return part(0), part(half)


def halves_gradients(left, right, x, gain, factor=2.0):
    half = x.shape[1] // 2

    def of_x(i, j):
        grad = te.if_then_else(j < half, left[i, j], right[i, j - half])
        return grad * gain[j % half] * factor

    return te.compute(x.shape, of_x), None


def reference(x, gain, factor=2.0):
    return tuple(part * gain.detach() * factor for part in x.chunk(2, 1))


class Missing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain, factor=2.0):
        raise ImportError("the extension is not built for this machine")

    @staticmethod
    def backward(ctx, left, right):
        raise ImportError("the extension is not built for this machine")


class Present(torch.autograd.Function):
    @staticmethod
    def forward(x, gain, factor):
        return tuple(
            map(
                torch.from_numpy,
                np.split(x.detach().numpy() * factor * gain.detach().numpy().tolist()[0], 2, 1),
            )
        )

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[2] * inputs[1][0]

    @staticmethod
    def backward(ctx, left, right):
        return torch.cat([left, right], 1) * ctx.scale, None, None


missing = Missing.apply  # from before the registration
relay.register_op("halves", halves, converts=Missing, gradient=halves_gradients)
relay.register_op("present", halves, converts=Present, gradient=halves_gradients)


class Net(nn.Module):
    def __init__(self, function=missing, *options):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.options = function, options
        self.linear = nn.Linear(8, 8)
        self.register_buffer("gain", torch.full((4,), 1.5))

    def forward(self, x):
        left, right = self.function(self.linear(x), self.gain, *self.options)
        return left * right


def net():
    return Net()


def test_a_function_that_cannot_run_here_compiles_and_is_put_back():
    forward = vars(Missing)["forward"]
    model = relay.compile(Net(), (X,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert_close(model(X[:2]), Net(reference)(X[:2]).detach())
    assert relay.output_shape_for(Net(), (5, 8)) == (5, 4)
    assert vars(Missing)["forward"] is forward
    with pytest.raises(ImportError):
        Net()(X)


def test_verify_and_the_commands(tmp_path, capsys):
    assert relay.verify(Net(Present.apply, 3.0), (X,)).ok
    model = [f"{__name__}:net", "--input-shapes", "x:[3,8]"]
    assert main(["summary", *model]) == 0 and "yes" in capsys.readouterr().out.splitlines()[-1]
    assert main(["compile", *model, "-o", str(tmp_path / "model.tvm")]) == 0
    assert_close(relay.load(tmp_path / "model.tvm")(X), Net(reference)(X).detach())


def gradients(module, *args, **options):
    torch._dynamo.reset()
    if options.get("backend") == "topi_ext":
        options["options"] = {"fallback": False}
    result = (torch.compile(module, fullgraph=True, **options) if options else module)(*args)
    return result.detach(), torch.autograd.grad(result.square().sum(), list(module.parameters()))


@pytest.mark.parametrize(
    ("function", "backend"),
    [(missing, "topi_ext"), (Present.apply, "topi_ext"), (Present.apply, "aot_eager")],
)
def test_a_function_trains_through_torch_compile(function, backend):
    want = gradients(Net(reference, 3.0), X)
    assert_close(gradients(Net(function, 3.0), X, backend=backend), want)
    with torch.no_grad():
        assert_close(torch.compile(Net(function, 3.0), backend=backend)(X), want[0])


def test_an_operator_with_no_fake_kernel_or_gradient_of_its_own_trains(monkeypatch):
    flow, frames = correlation.Flow(8, 1), torch.randn(2, 1, 3, 12, 16)
    assert relay.output_shape_for(flow, (2, 3, 20, 24), (2, 3, 20, 24)) == (2, 2, 5, 6)
    got = gradients(flow, *frames, backend="topi_ext")
    monkeypatch.setattr(correlation, "correlation", correlation.correlation._init_fn)
    assert_close(got, gradients(flow, *frames))


def test_a_16_bit_model():
    a, b = torch.randn(2, 1, 8, 5, 6).bfloat16()
    got = relay.compile(lambda a, b: correlation.correlation(a, b, 1), (a, b))(a, b)
    torch.testing.assert_close(got, correlation.correlation(a.float(), b.float(), 1).bfloat16())


def test_a_converter_that_is_given_wins():
    convert = {"flow::correlation": lambda inputs, _: relay.op.im2col(inputs[0], 99)}
    with pytest.raises(ValueError, match="im2col"):
        a = torch.randn(1, 4, 5, 5)
        assert_matches_torch(
            lambda a: correlation.correlation(a, a, 1), a, custom_convert_map=convert
        )


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        (
            dict(converts="flow::corelation"),
            ValueError,
            "PyTorch has no operator 'flow::corelation'",
        ),
        (dict(converts="aten::add_.Tensor"), ValueError, "writes to its arguments"),
        (dict(converts=nn.ReLU), TypeError, "converts is a name"),
        (dict(gradient=halves_gradients), TypeError, "needs converts="),
        (dict(schedules={"cpu": print}), ValueError, "a schedule for 'cpu'"),
        (dict(schedules=print), TypeError, "schedules is a dict"),
    ],
)
def test_bad_registrations(options, kind, message):
    with pytest.raises(kind, match=message):
        relay.register_op("bad", halves, **options)


def test_keywords_and_an_absent_tensor():
    @torch.library.custom_op("routes::scale", mutates_args=())
    def scale(x: torch.Tensor, shift: torch.Tensor | None, *, factor: float = 2.0) -> torch.Tensor:
        return x * factor

    def compute(x, shift, *, factor):
        return te.compute(x.shape, lambda *at: x(*at) * factor)

    def gradient(grad, x, shift, *, factor):
        return compute(grad, None, factor=factor), None

    relay.register_op("scale", compute, converts="routes::scale", gradient=gradient)
    assert_matches_torch(lambda x: scale(x, None) + scale(x, None, factor=5.0), X)
    x = X.clone().requires_grad_()
    torch.compile(lambda x: scale(x, None, factor=3.0), backend="topi_ext")(x).sum().backward()
    assert_close(x.grad, torch.full_like(X, 3))
