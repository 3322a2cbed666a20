"""from_pytorch, build and GraphModule; users' operators; graphs written by hand."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from torch import nn
from tvm import relax, te, topi

import relay_frontend as relay
from relay_frontend import autotvm, graph_executor
from tests.helpers import assert_close, assert_matches_torch, kernels_of


class TwoWay(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)

    def forward(self, x, offset):
        y = self.conv(x)
        return y + offset, y.mean((2, 3))


INFOS = [("x", (1, 3, 8, 8)), ("offset", ((1,), "int64"))]


@pytest.fixture(scope="module")
def case():
    net, inputs = TwoWay().requires_grad_(False), (torch.randn(1, 3, 8, 8), torch.tensor([3]))
    with tvm.transform.PassContext(opt_level=3):
        mod, params = relay.frontend.from_pytorch(torch.jit.trace(net, inputs), INFOS)
        return net, inputs, mod, params, relay.build(mod, target="llvm", params=params)


def outputs_of(lib, **inputs):
    module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    assert module.get_num_inputs() == len(lib.inputs)
    module.run(**inputs)
    return tuple(module.get_output(i).numpy() for i in range(module.get_num_outputs()))


def test_the_script_in_the_manual_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "relay.md").read_text()
    (script,) = re.findall(r"## The new script\n.*?```python\n(.*?)```", page, re.DOTALL)
    net, x = nn.Sequential(nn.Conv2d(3, 8, 3, 4), nn.ReLU()), torch.randn(1, 3, 224, 224)
    names = {"script_module": torch.jit.trace(net, x), "array": x.numpy()}
    monkeypatch.chdir(tmp_path)
    exec(script.replace("min(200,", "min(2,"), names)
    assert_close(names["result"], net(x).detach())
    assert (tmp_path / "model.jsonl").read_text()


def test_inputs_are_copied_and_outputs_stay(case):
    net, (x, offset), *_, lib = case
    module, array = graph_executor.GraphModule(lib["default"](tvm.cpu(0))), x.numpy().copy()
    module.set_input("x", array)
    module.set_input(1, tvm.runtime.tensor(offset.numpy()))
    array[...] = 0
    module.run()
    first, into = module.get_output(0), tvm.runtime.empty((1, 8))
    module.get_output(1, into)
    with pytest.raises(TypeError, match="float32"):
        module.get_output(1, tvm.runtime.empty((1, 8), "int32"))
    module.run(x=array)
    assert_close((first.numpy(), into.numpy()), net(x, offset))
    assert_close(module.get_output(0).numpy(), net(x * 0, offset)[0])


def test_what_build_returns_is_saved_and_loaded(case, tmp_path):
    net, (x, offset), *_, lib = case
    lib.export_library(tmp_path / "deploy.so")
    assert_close(outputs_of(relay.load(tmp_path / "deploy.so"), x=x, offset=offset), net(x, offset))


def test_params_may_be_replaced_or_left_as_inputs(case):
    net, (x, offset), mod, params, _ = case
    weight, bias = tvm.runtime.tensor(params["conv.weight"] * 2), torch.ones(8)
    lib = relay.build(mod, "llvm", {"conv.weight": weight})
    got = outputs_of(lib, x=x, offset=offset, **{"conv.bias": bias})
    assert_close(got[0], F.conv2d(x, net.conv.weight * 2, bias) + offset)
    with pytest.raises(
        ValueError, match=r"'conv.bias' must be float32\[8\], but it is float64\[3\]"
    ):
        relay.build(mod, "llvm", params | {"conv.bias": np.zeros(3)})
    with pytest.raises(ValueError, match=r"params has \['conv.wieght'\]"):
        relay.build(mod, "llvm", params | {"conv.wieght": weight})


def test_benchmark_needs_no_inputs(case):
    result = graph_executor.GraphModule(case[-1]).benchmark(tvm.cpu(), repeat=3, number=2)
    assert len(result.results) == 3 and 0 < result.min <= result.mean


def test_misuse_of_a_graph_module(case):
    lib = case[-1]
    module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    for misuse, error, message in [
        (lambda: module.get_output(0), ValueError, "until run"),
        (module.run, ValueError, "set_input for 'x', 'offset'"),
        (
            lambda: module.set_input("y", 0),
            ValueError,
            r"no input 'y': the inputs are \['x', 'offset'\]",
        ),
        (lambda: module.set_input("offset", np.array([0.5])), TypeError, "int64, got float64"),
        (lambda: module.set_input("x", torch.zeros(3, 8, 8)), ValueError, r"got \(3, 8, 8\)"),
        (lambda: lib["default"](tvm.cuda()), ValueError, "built for llvm"),
    ]:
        with pytest.raises(error, match=message):
            misuse()


def replacing(aten, declare):
    operator = relay.register_op("conv2d", declare)  # a name of ours is the user's to take too
    return {"custom_convert_map": {aten: lambda inputs, _: operator(inputs[0])}}


def test_a_users_elementwise_operator_is_an_epilogue():
    net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Softsign(), nn.Conv2d(16, 8, 1))
    options = replacing("aten::abs", lambda x: te.compute(x.shape, lambda *i: te.abs(x(*i))))
    kernels = kernels_of(assert_matches_torch(net, torch.randn(1, 3, 9, 9), **options))
    assert len(kernels) == 2 and "custom.conv2d" in kernels[0]


def test_a_users_reduction_takes_an_epilogue_and_is_saved(tmp_path):
    def net(x):
        return x.cumsum(1).relu()

    def running_sum(x):
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(
            x.shape, lambda i, j: te.sum(te.if_then_else(k <= j, x[i, k], 0.0), axis=k)
        )

    x = torch.randn(5, 23)
    model = assert_matches_torch(net, x, **replacing("aten::cumsum", running_sum))
    assert kernels_of(model) == ["custom.conv2d+relu"]
    model.save(tmp_path / "model.tvm")
    assert_close(relay.load(tmp_path / "model.tvm")(x), net(x))


def hand_written(body, **shapes):
    bb = relax.BlockBuilder()
    inputs = [relax.Var(name, relax.TensorType(shape, "float32")) for name, shape in shapes.items()]
    with bb.function("main", inputs):
        bb.emit_func_output(body(bb, *inputs))
    return bb.finalize()


def test_our_operators_mix_with_tvms_at_a_symbolic_batch():
    batch, weight = te.var("n", "int64"), torch.randn(6, 3, 3, 3)

    def body(bb, x):
        y = bb.emit(relay.op.conv2d(x, relax.const(weight.numpy()), stride=2))
        y = bb.emit(relax.op.nn.max_pool2d(relax.op.nn.relu(y), 2, padding=1))
        flat = bb.emit(relax.op.reshape(y, [batch, 6 * 25]))
        return relax.op.nn.softmax(flat), relax.op.sum(flat), bb.emit_te(topi.flip, flat, 1)

    model = relay.build(hand_written(body, x=[batch, 3, 9, 9]))
    for x in torch.randn(1, 3, 9, 9), torch.randn(4, 3, 9, 9):
        flat = F.max_pool2d(F.conv2d(x, weight, stride=2).relu(), 2, 1, 1).flatten(1)
        assert_close(model(x), (flat.softmax(1), flat.sum(), flat.flip(1)))


def test_sizes_that_a_hand_written_graph_assumes_are_checked():
    sizes = {"x": [1, 3, te.var("h", "int64"), 9]}
    model = relay.build(hand_written(lambda _, x: relay.op.im2col(x, 3), **sizes))
    with pytest.raises(ValueError, match=r"does not fit.*h = 2"):
        model(np.zeros((1, 3, 2, 9), "float32"))


def test_what_is_no_formula_is_refused_by_name():
    mod = hand_written(lambda _, x: (relax.op.sort(x), relax.op.argmax(x)), x=[4])
    with pytest.raises(relay.UnsupportedOperatorError, match=r"2 operators: relax\.sort .* argmax"):
        relay.build(mod)


def test_stock_tvm_can_lower_our_operators_too():
    mod, x = (
        hand_written(lambda _, x: relay.op.im2col(x, 2), x=[1, 2, 3, 4]),
        torch.randn(1, 2, 3, 4),
    )
    run = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())["main"]
    assert_close(run(tvm.runtime.tensor(x.numpy())).numpy(), F.unfold(x, 2))


def test_a_users_operator_may_return_an_input_or_one_tensor_twice():
    def declare(x):
        doubled = x * 2.0
        return x, doubled, doubled

    operator, x = relay.register_op("aliases", declare), np.arange(6, dtype="float32")
    mod = hand_written(lambda _, x: operator(x), x=(6,))
    np.testing.assert_array_equal(relay.build(mod)(x), [x, x * 2, x * 2])
    with pytest.raises(TypeError, match="list of tensors"):
        operator(list(mod["main"].params))


def test_tasks_come_from_the_main_function_too():
    mod, params = relay.frontend.from_pytorch(nn.Linear(4, 8).eval(), [("x", (2, 4))])
    extract = autotvm.task.extract_from_program
    (task,) = extract(mod["main"], target="llvm", params=params)
    assert task.key == extract(mod, target="llvm", params=params)[0].key
    with pytest.raises(TypeError, match="target= and params="):
        extract(mod, params, "llvm")
    with pytest.raises(ValueError, match="whole module"):
        extract(hand_written(lambda builder, x: builder.emit_te(topi.exp, x), x=(6,))["main"])
