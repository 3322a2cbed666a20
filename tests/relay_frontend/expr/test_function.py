"""From expressions to modules."""

import numpy as np
import pytest
import torch
import tvm
from torch import nn
from tvm import relax

import relay_frontend as relay
from tests.helpers import assert_close, assert_matches_torch, kernels_of


def test_a_shared_value_is_computed_once_however_deep():
    y = x = relay.var("x", shape=(4,))
    for _ in range(600):
        y = y + y
    function = relay.Function(relay.analysis.free_vars(y), y)
    assert [len(block.bindings) for block in function.body.blocks] == [600]
    assert list(function.params) == [x]


def test_free_variables_come_in_relays_order_even_if_unused():
    x, like = relay.var("x", shape=(2, 3)), relay.var("like", shape=(3, 2))
    statistics = [relay.var(name) for name in ("gamma", "beta", "mean", "variance")]
    y = relay.reshape_like(relay.nn.batch_norm(x, *statistics, scale=False)[0], like)
    assert relay.analysis.free_vars(relay.reshape(y, relay.shape_of(x))) == [x, *statistics, like]


def test_a_dynamic_batch_and_nested_results():
    x = relay.var("x", relay.TensorType((relay.Any(), 2, 3)))
    flat = relay.nn.batch_flatten(x)
    body = relay.Tuple([relay.Tuple([flat]), relay.mean(flat, 0), relay.shape_of(x)])
    model = relay.build(
        relay.transform.InferType()(tvm.IRModule.from_expr(relay.Function([x], body)))
    )
    for a in torch.randn(1, 2, 3), torch.randn(5, 2, 3):
        assert_close(model(a), ((a.flatten(1),), a.flatten(1).mean(0), torch.tensor(a.shape).int()))


def test_a_size_may_be_a_variable_of_tvms():
    size = tvm.te.var("n")
    x, y = (relay.var(name, shape=(size,)) for name in "xy")
    model = relay.build(relay.Function([x, y], x - y))
    assert [info.shape for info in model.inputs] == [("n",), ("n",)]
    assert_close(model(torch.ones(3), torch.ones(3)), torch.zeros(3))


def test_other_operators_and_an_imported_body_mix_in():
    net, a = nn.Linear(4, 3), torch.randn(2, 4)
    mod, params = relay.frontend.from_pytorch(net, [("x", (2, 4))])
    scores = relay.op.nn.softmax(mod["main"].body[0])
    body = relay.op.sum(relax.op.square(relay.op.linear(scores, relay.const(np.eye(3)))), 1)
    model = relay.build(relay.Function(mod["main"].params, body), params=params)
    assert_close(model(a), net(a).softmax(1).square().sum(1).detach())


def test_a_converter_may_use_relays_operators():
    def convert(inputs, _):
        return relay.nn.leaky_relu(inputs[0], 0.5) - relay.minimum(
            inputs[0], relay.const(0.0)
        ) * relay.const(0.5)

    assert_matches_torch(nn.ReLU(), torch.randn(9), custom_convert_map={"aten::relu": convert})


def test_layers_fuse_as_imported_ones_do():
    x = relay.var("x", shape=(1, 8, 8, 16))
    weight = relay.const(np.ones((1, 1, 16, 16)))
    y = relay.nn.conv2d(x, weight, data_layout="NHWC", kernel_layout="HWIO")
    y = relay.nn.batch_norm(y, *[relay.const(np.ones(16))] * 4, axis=3)[0]
    (kernel,) = kernels_of(relay.build(relay.Function([x], relay.nn.relu(y + x))))
    assert kernel.startswith("conv2d") and kernel.endswith("add+relu")


def test_misuse():
    x, w = relay.var("x", shape=(2,)), relay.var("w", shape=(2,))
    for mod in tvm.IRModule.from_expr(relay.exp(x)), tvm.IRModule.from_expr(x + w), x + w:
        with pytest.raises(ValueError, match=r"relay\.Function"):
            relay.build(mod)
    with pytest.raises(ValueError, match=r"reads \['w'\]"):
        relay.Function([x], x + w)
    with pytest.raises(ValueError, match="named 'x'"):
        relay.Function([x, relay.var("x", shape=(2,))], x)
    with pytest.raises(TypeError, match="ret_type"):
        relay.Function([x], x, relay.TensorType((3,)))
