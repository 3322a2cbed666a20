"""Capture and conversion, as far as the Relax module."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from relay_frontend import op
from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.pytorch.api import from_pytorch
from relay_frontend.pytorch.capture.program import capture
from relay_frontend.pytorch.importer.to_relax import import_program
from relay_frontend.runtime.signature import Signature
from tests.helpers import Applying

X = torch.ones(2, 3, 8, 8)


def imported(module, *args, dynamic_shapes=None, custom=None):
    return import_program(capture(module, args, None, dynamic_shapes), custom)


def signature_of(mod):
    return Signature.from_json(str(mod["main"].attrs["signature"]))


def accepts(signature, *shapes):
    try:
        signature.check([(shape, "float32") for shape in shapes])
    except ValueError:
        return False
    return True


def small_network():
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    return nn.Sequential(block, nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(2))


def test_weights_are_named_copies_and_layers_are_kept():
    network = small_network().eval()
    mod, params = from_pytorch(network, [("image", (2, 3, 8, 8))])
    main = mod["main"]
    assert set(params) == set(network.state_dict()) - {"0.1.num_batches_tracked"}
    assert [var.name for var in main.params] == ["image", *params]
    assert list(main.attrs["weight_names"]) == list(params)
    assert set(dict(main.attrs["layers"]).values()) == {"0.0", "0.1", "0.2", "1", "3"}
    assert not np.shares_memory(params["0.0.weight"], network[0][0].weight.detach().numpy())


def test_an_input_may_share_a_weights_name():
    mod, params = from_pytorch(nn.Linear(2, 2), [("weight", (1, 2))])
    assert signature_of(mod).inputs[0].name == "weight"
    assert mod["main"].params[0].name not in params


def test_input_infos_may_nest_and_carry_dtypes():
    infos = [("pair", [(2,), ((2,), "int64")]), ("scale", ((), "float64"))]
    mod, _ = from_pytorch(lambda pair, scale: (pair[0] + pair[1]) * scale, infos)
    assert list(map(str, signature_of(mod).inputs)) == [
        "pair_0: float32(2,)",
        "pair_1: int64(2,)",
        "scale: float64()",
    ]


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda x: m(x)], ids=["module", "closure"])
def test_training_mode_is_refused_and_updates_nothing(wrap):
    network = small_network()
    before = copy.deepcopy(network.state_dict())
    with pytest.raises(ValueError, match=r"batch norm in .* training mode"):
        imported(wrap(network), X)
    torch.testing.assert_close(network.state_dict(), before)


def test_dropout_in_training_mode_names_its_layer():
    network = small_network().eval()
    network[2].train()
    with pytest.raises(ValueError, match="dropout in 2 is in training mode"):
        imported(network, X)


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [
        (lambda image: image.relu_(), X, "changes image in place"),
        (lambda image: image[0].add_(1), X, "changes image in place"),
        (lambda x: x + X.add_(1), X, "outside the model in place, with add_"),
        (lambda x: x + 1, X.to(torch.complex64), "dtype complex64"),
        (lambda x: x if x.sum() > 0 else -x, X, "depends on a tensor's values"),
        (lambda x: x.view(7), X, r"cannot capture.*\[7\]"),
    ],
)
def test_bad_models_are_refused(function, example, message):
    with pytest.raises(ValueError, match=message):
        imported(function, example)


def test_a_bare_tensor_is_not_a_tuple_of_examples():
    with pytest.raises(TypeError, match=r"such as \(x,\)"):
        capture(torch.relu, X)


def test_every_missing_operator_is_listed_with_its_layer():
    layers = {
        "edge": Applying(lambda x: x.view(torch.int32).float()),
        "mix": Applying(torch.linalg.svdvals),
        "stats": Applying(torch.digamma),
    }
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    with pytest.raises(UnsupportedOperatorError) as caught:
        imported(network, X)
    assert {layer for found in caught.value.operators.values() for layer in found} == set(layers)
    assert "aten.digamma (in stats)" in str(caught.value)
    assert "aten.view in its overload 'dtype' (in edge)" in str(caught.value)


def test_a_custom_converter_gets_defaults_and_is_checked():
    seen = []

    def convert(inputs, input_types):
        seen.append((inputs[1:], input_types))
        return op.im2col(inputs[0], kernel_size=2)

    with pytest.raises(ValueError, match=r"aten.elu .* PyTorch gives float32\(2, 3, 8, 8\)"):
        imported(lambda x: F.elu(x, 0.5), X, custom={"aten::elu": convert})
    assert seen == [([0.5, 1, 1], ["float32", None, None, None])]


def test_dynamic_sizes_keep_their_names_and_allow_the_smallest():
    dims = ({0: Dim("batch"), 2: Dim("height", max=99), 3: Dim.AUTO},)
    signature = signature_of(imported(small_network().eval(), X[:1], dynamic_shapes=dims)[0])
    assert signature.inputs[0].shape == ("batch", 3, "height", "input_dim3")
    assert (signature.ranges["batch"], signature.ranges["height"][1]) == ((0, None), 99)
    assert accepts(signature, (0, 3, 4, 4))


def test_shared_and_derived_dims():
    k = Dim("k")
    examples, dims = map(torch.ones, (7, 3, 3)), ({0: 2 * k + 1}, {0: k}, {0: k})
    signature = signature_of(
        imported(lambda a, b, c: (-a, -b, -c), *examples, dynamic_shapes=dims)[0]
    )
    assert accepts(signature, (9,), (4,), (4,))
    assert not accepts(signature, (8,), (4,), (4,))
    assert not accepts(signature, (9,), (4,), (5,))


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        (lambda x: x + 1 if x.shape[0] % 3 else x, 5, 6),
        (lambda x: x + 1 if x.shape[0] == 1 else x * 2, 0, 1),
        (lambda x: x.squeeze(0), 2, 1),
        (lambda x: x.mean() if x.shape[0] > 0 else x.new_zeros(()), 1, 0),
        (lambda x: x * 2 if x.numel() else x.new_zeros(0), 0, None),
        (lambda x: x.chunk(2)[1], 6, 1),
    ],
)
def test_sizes_that_would_be_answered_wrongly_are_refused(function, right, wrong):
    signature = signature_of(imported(function, torch.ones(4), dynamic_shapes=({0: Dim("n")},))[0])
    assert accepts(signature, (right,))
    assert wrong is None or not accepts(signature, (wrong,))


def test_a_dynamic_size_is_never_pinned_silently():
    with pytest.raises(ValueError, match=r"speciali[sz]ed"):
        imported(lambda x: x.view(2, 2), torch.ones(4), dynamic_shapes=({0: Dim("n")},))


def test_a_saved_program_keeps_its_guards_and_allows_one(tmp_path):
    module = Applying(lambda x: x + 1 if x.shape[0] % 3 else x)
    program = torch.export.export(module, (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(program, tmp_path / "model.pt2")
    signature = signature_of(from_pytorch(torch.export.load(tmp_path / "model.pt2"))[0])
    assert [accepts(signature, (size,)) for size in (1, 5, 6)] == [True, True, False]
