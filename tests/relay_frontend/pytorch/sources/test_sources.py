import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.serialization import config as serialization_config

import relay_frontend as relay
from relay_frontend.cli.input_shapes import parse
from relay_frontend.pytorch.capture.program import capture
from relay_frontend.pytorch.importer.to_relax import import_program
from relay_frontend.pytorch.sources import Source, load_source
from relay_frontend.pytorch.sources.weights import load_weights
from relay_frontend.runtime.signature import Signature, TensorInfo
from tests.relay_frontend.pytorch.capture import detectors

DEMO = "relay_frontend.pytorch.demo:model"


def test_a_library_model_is_seeded_calibrated_and_right():
    with pytest.warns(UserWarning, match="seeded random weights"):
        source = load_source("torchvision:resnet18")
    assert (source.preprocessing.crop, source.labels) == ((224, 224), None)
    args, _, _ = source.examples([TensorInfo("x", (2, 3, 64, 64), "float32")])
    scores = source.module(torch.randn(2, 3, 64, 64))
    assert (scores[0] - scores[1]).abs().max() > 0.01 * scores.abs().max()
    assert relay.verify(source.module, args).ok


def test_inputs_are_matched_by_name_and_may_be_dynamic():
    source = load_source(DEMO)
    inputs = [
        TensorInfo("rois", ("k", 5), "float32"),
        TensorInfo("image", (1, 3, 32, 32), "float32"),
    ]
    args, kwargs, dynamic_shapes = source.examples(inputs)
    model = relay.compile(source.module, args, example_kwargs=kwargs, dynamic_shapes=dynamic_shapes)
    assert model.inputs == tuple(reversed(inputs))
    for count in (0, 1, 3):
        rois = args[1][:count] * torch.tensor([0, 9, 9, 30, 30])
        torch.testing.assert_close(model(args[0], rois), source.module(args[0], rois))


@pytest.mark.parametrize(
    ("name", "save"), [("w.pt", torch.save), ("w.safetensors", safetensors.torch.save_file)]
)
def test_weights_come_from_a_file(tmp_path, name, save):
    state = {key: value + 1 for key, value in load_source(DEMO).module.state_dict().items()}
    save(state, tmp_path / name)
    torch.testing.assert_close(
        load_source(DEMO, weights=tmp_path / name).module.state_dict(), state
    )


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (None, [(3, "height", "width")]),
        ("a:[3,40,50] b:[3,30,20]", [(3, 40, 50), (3, 30, 20)]),
        ("x:[1,3,40,50]", [(1, 3, 40, 50)]),
        ("x:[2,3,h,w]", [(2, 3, "h", "w")]),
        ("x:[n,3,48,64]", [("n", 3, 48, 64)]),
    ],
)
def test_a_detector_takes_images_or_a_batch(shapes, expected):
    source = Source(detectors.ssd().eval())
    mod, _ = import_program(capture(source.module, *source.examples(parse(shapes))))
    signature = Signature.from_json(str(mod["main"].attrs["signature"]))
    assert [info.shape for info in signature.inputs] == expected


@pytest.mark.parametrize(("shapes", "message"), [("x:[8,8]", "takes images")])
def test_shapes_that_no_detector_takes_are_refused(shapes, message):
    with pytest.raises(ValueError, match=message):
        Source(detectors.ssd().eval()).examples(parse(shapes))


def test_a_pt2_file_brings_its_examples(tmp_path):
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(2, 3),)), tmp_path / "m.pt2")
    source = load_source(str(tmp_path / "m.pt2"))
    assert source.examples(None)[0][0].shape == (2, 3)
    with pytest.raises(ValueError, match=r"must have shape \(2, 3\), got \(4, 3\)"):
        relay.compile(source.module, (torch.ones(4, 3),))


def affine(x, scale=None, bias=None, *, gain=None):
    return x


def gathering(x, *others):
    return x


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("x bais", "did you mean 'bias'"),
        ("image bais", "did you mean 'bias'"),
        ("image Bias", "did you mean 'bias'"),
        ("image bias2", "did you mean 'bias'"),
        ("image gains", "did you mean 'gain'"),
        ("x offset", "'x' and 'offset'.* for all the inputs"),
        ("image scale", "'scale' and 'image'"),
        ("scale image", "'scale' and 'image'"),
    ],
)
def test_names_that_could_be_meant_either_way_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        Source(affine).examples(parse(" ".join(f"{name}:[1]" for name in names.split())))


@pytest.mark.parametrize(
    ("model", "shapes", "args", "kwargs"),
    [
        (affine, "scale:[2] x:[1]", [1, 2], {}),
        (affine, "x:[1] bias:[2] gain:[3]", [], {"x": 1, "bias": 2, "gain": 3}),
        (affine, "image:[1] factor:[2]", [1, 2], {}),
        (affine, "x0:[1] scale_1:[2]", [1, 2], {}),
        (gathering, "x:[1] a:[2] b:[3]", [1, 2, 3], {}),
        (nn.ReLU(), "inputs:[1]", [1], {}),
    ],
)
def test_inputs_go_by_the_models_names_or_in_order(model, shapes, args, kwargs):
    found_args, found_kwargs, _ = Source(model).examples(parse(shapes))
    assert list(map(len, found_args)) == args
    assert {name: len(tensor) for name, tensor in found_kwargs.items()} == kwargs


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("form", ["export", "script", "weights"])
def test_a_damaged_weight_is_refused(tmp_path, form):
    module, x, path = nn.Linear(8, 8), torch.ones(1, 8), tmp_path / "m.pt2"
    if form == "export":
        torch.export.save(torch.export.export(module, (x,)), path)
    elif form == "script":
        torch.jit.save(torch.jit.trace(module, x), path)
    else:
        torch.save(module.state_dict(), path)
    weight = module.weight.detach().numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weight, weight[::-1]))
    with pytest.raises(ValueError, match="is damaged: Bad CRC"):
        load_weights(module, path) if form == "weights" else load_source(str(path))


def test_weights_saved_without_checksums_load(tmp_path):
    saved, loaded = nn.Linear(8, 8), nn.Linear(8, 8)
    with serialization_config.patch({"save.compute_crc32": False}):
        torch.save(saved.state_dict(), tmp_path / "w.pt")
    load_weights(loaded, tmp_path / "w.pt")
    assert torch.equal(loaded.weight, saved.weight)


def test_files_that_hold_the_wrong_thing_are_named(tmp_path):
    torch.save(nn.ReLU(), tmp_path / "pickled.pt")
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pt")
    (tmp_path / "cut.pt2").write_bytes((tmp_path / "other.pt").read_bytes()[:100])
    with pytest.raises(ValueError, match="holds no graph"):
        load_source(str(tmp_path / "other.pt"))
    with pytest.raises(ValueError, match="is damaged"):
        load_source(str(tmp_path / "cut.pt2"))
    with pytest.raises(ValueError, match="more than a state dict"):
        load_source(DEMO, weights=tmp_path / "pickled.pt")
    with pytest.raises(ValueError, match="do not fit the model"):
        load_source(DEMO, weights=tmp_path / "other.pt")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("torchvision:resnet19", "did you mean resnet18"),
        ("missing.pt2", "no such file or model"),
        ("no_such_package:model", "cannot import no_such_package"),
        ("math:model", "math has no function or model named 'model'"),
    ],
)
def test_unknown_models_are_named(spec, message):
    with pytest.raises(ValueError, match=message):
        load_source(spec)
