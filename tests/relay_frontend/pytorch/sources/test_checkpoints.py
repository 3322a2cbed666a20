"""`--weights` takes checkpoints as training leaves them."""

import argparse
import collections
import json
import logging
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torchvision import models
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.ops import FrozenBatchNorm2d

from relay_frontend.pytorch.sources import load_source
from relay_frontend.pytorch.sources.weights import load_weights


def network(classes=3):
    module = nn.Sequential(
        *(nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)), nn.Flatten(), nn.Linear(4, classes))
    )
    module.class_names = ["ant", "bee", "cat"]
    return module


def trained(classes=3):
    module = network(classes)
    module(torch.randn(2, 3, 1, 1))
    return module


def assert_loads(path, module):
    source = load_source(f"{__name__}:network", weights=Path(path))
    torch.testing.assert_close(source.module.state_dict(), module.state_dict(), rtol=0, atol=0)
    return source


@pytest.fixture
def path(tmp_path, caplog):
    caplog.set_level(logging.INFO, "topi_ext")
    return tmp_path / "my run.ckpt"


class AttributeDict(dict):
    """As Lightning has kept its hyperparameters."""


class Settings(dict):
    pass


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def as_lightning_saves(module):
    task = nn.ModuleDict({"model": module, "loss": nn.CrossEntropyLoss(torch.ones(3))})
    settings = AttributeDict(folder=Path("data"), rate=np.float64(0.1), activation=nn.ReLU())
    return {"epoch": 1, "state_dict": task.state_dict(), "hyper_parameters": settings}


def as_timm_saves(module):
    optimizer = torch.optim.Adam(module.parameters())
    for weight in module.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    saved = dict(epoch=1, arch="network", optimizer=optimizer.state_dict())
    return saved | dict(args=argparse.Namespace(mean=None), state_dict=module.state_dict())


def with_a_compiled_layer(module):
    layers = torch.compile(module[0]), *module[1:]
    return nn.DataParallel(torch.compile(nn.Sequential(*layers))).state_dict()


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (as_lightning_saves, "took 'state_dict'; removed the prefix 'model.'; left out loss, ep"),
        (as_timm_saves, "took 'state_dict'; left out epoch, arch, optimizer, args"),
        (with_a_compiled_layer, "prefix 'module._orig_mod.'; removed '_orig_mod' from within"),
        (lambda module: [{"net": module.state_dict()}, Settings(a=1)], "took '0.net'; left out 1"),
        (lambda module: {**module.state_dict(), "epoch": 3}, ""),
    ],
)
def test_it_says_what_it_unwrapped(path, caplog, saved, said):
    torch.save(saved(module := trained()), path)
    assert assert_loads(path, module).labels == ("ant", "bee", "cat")
    assert said in caplog.text


def test_the_model_may_have_the_wrappers(path):
    saved, wrapped = trained(), nn.DataParallel(torch.compile(network()))
    torch.save(saved.state_dict(), path)
    load_weights(wrapped, path)
    assert all(map(torch.equal, wrapped.state_dict().values(), saved.state_dict().values()))


def holding_its_average(module, average):
    ours = {f"ema.{name}": x for name, x in AveragedModel(average).state_dict().items()}
    return module.state_dict() | ours


@pytest.mark.parametrize(
    "saved",
    [
        lambda a, b: {"state_dict": a.state_dict(), "state_dict_ema": b.state_dict()},
        lambda a, b: {
            "state_dict": nn.ModuleDict({"net": a, "ema": AveragedModel(b)}).state_dict()
        },
        holding_its_average,
    ],
)
def test_of_two_candidates_the_user_chooses(path, saved):
    both = trained(), trained()
    torch.save(saved(*both), path)
    with pytest.raises(ValueError, match="holds 2 sets of weights") as raised:
        assert_loads(path, both[0])
    choices = shlex.split(str(raised.value).partition("choose with")[2])[1::3]
    for choice, module in zip(choices, both, strict=True):
        assert_loads(choice, module)
    with pytest.raises(ValueError, match="no weights for this model under 'teacher'; give --w"):
        assert_loads(f"{path}:teacher", both[0])
    torch.save(saved(both[0], both[0]), path)
    assert_loads(path, both[0])


def test_nothing_that_a_file_names_is_called(path, tmp_path):
    module, loop = trained(), []
    loop.append(loop)
    extras = Touching(tmp_path / "touched"), collections.defaultdict(list, a=[1]), loop
    torch.save({"model": module.state_dict(), "extras": extras}, path)
    assert_loads(path, module)
    torch.save([module.state_dict(), extras[0]], path, _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="which is not unpickled"):
        assert_loads(path, module)
    assert not (tmp_path / "touched").exists()


def test_subclasses_of_dict_beside_other_containers(path):
    module = trained()
    extras = [Settings(rate=0.1), collections.deque([0.5, 0.4], 20), torch.Generator()]
    torch.save({"model": Settings(module.state_dict()), "extras": extras}, path)
    assert_loads(path, module)


def test_a_protocol_that_pytorch_cannot_read_safely_is_named(path):
    torch.save(trained().state_dict(), path, pickle_protocol=4)
    with pytest.raises(ValueError, match="saved with pickle_protocol=4"):
        assert_loads(path, network())


def test_weights_that_do_not_fit_are_refused(path):
    state = trained().state_dict()
    wider = {"0.0.weight": torch.ones(5, 3, 1, 1), "0.0.bias": torch.ones(5)}
    for wrong, fault in [
        (state | wider | {"2.weight": torch.ones(3, 5)}, "size mismatch for 2.weight"),
        (state | {"2.weight": torch.ones(5, 4)}, "size mismatch for 2.weight"),
        (state | {"3.weight": torch.ones(1)}, "Unexpected.*3.weight"),
        ({name: state[name] for name in list(state)[:-1]}, "Missing.*2.bias"),
    ]:
        torch.save({"model": wrong}, path)
        with pytest.raises(ValueError, match=f"do not fit the model: .*{fault}"):
            load_source(f"{__name__}:network", weights=path)


def test_other_preprocessing_in_timms_arguments_is_pointed_out(path):
    saved = as_timm_saves(module := trained())
    saved["args"].mean = [0.5]
    torch.save(saved, path)
    with pytest.warns(UserWarning, match=r"trained with mean=\[0.5\]"):
        assert_loads(path, module)


def test_shards(tmp_path):
    module = trained()
    homes = {name: f"model-0000{name[0]}-of-00002.safetensors" for name in module.state_dict()}
    for home in set(homes.values()):
        part = {name: x for name, x in module.state_dict().items() if homes[name] == home}
        safetensors.torch.save_file(part, tmp_path / home)
    (index := tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": homes})
    )
    assert_loads(index, module)
    assert_loads(tmp_path, module)
    with pytest.raises(ValueError, match=f"one shard of several; give --weights {index}"):
        assert_loads(tmp_path / home, module)
    for name, fault in [
        ("../x", "leads out"),
        ("x", "is missing"),
        (homes["0.0.bias"], "lacks it"),
    ]:
        index.write_text(json.dumps({"weight_map": homes | {"2.bias": name}}))
        with pytest.raises(ValueError, match=fault):
            assert_loads(tmp_path, module)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint(tmp_path):
    module = trained()
    dcp.save(
        {"app": {"model": module.state_dict(), "step": 3}}, checkpoint_id=tmp_path, no_dist=True
    )
    assert_loads(tmp_path, module)
    (shard,) = tmp_path.glob("*.distcp")
    weight = module[2].weight.detach().numpy().tobytes()
    shard.write_bytes(shard.read_bytes().replace(weight, weight[::-1]))
    with pytest.raises(ValueError, match=r"is damaged.*dcp_to_torch"):
        assert_loads(tmp_path, module)


def test_a_head_of_another_size_in_a_function(path, caplog):
    torch.save(as_lightning_saves(module := trained(5)), path)
    assert assert_loads(path, module).labels is None
    assert "2 has 5 outputs, not 3" in caplog.text


def segmenter():
    """Its auxiliary head keeps the published classes."""
    module = models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None, aux_loss=True)
    module.classifier[-1] = nn.Conv2d(256, 2, 1)
    return module


@pytest.mark.parametrize(
    ("spec", "build"),
    [
        ("torchvision:mnasnet0_5", lambda: models.mnasnet0_5(num_classes=7)),
        ("torchvision:deeplabv3_mobilenet_v3_large", segmenter),
        ("timm:test_vit", lambda: timm.create_model("test_vit", num_classes=7)),
    ],
)
def test_a_head_of_another_size_in_a_library(path, spec, build):
    module, x = build().eval(), torch.rand(1, 3, 160, 160)
    torch.save(as_lightning_saves(module), path)
    source = load_source(spec, weights=path)
    assert source.labels is None and source.preprocessing
    torch.testing.assert_close(source.module(x), module(x), rtol=0, atol=0)


def test_a_detectors_classes(path):
    name = "ssdlite320_mobilenet_v3_large"
    options = dict(weights_backbone=None, num_classes=4)
    module, images = models.get_model(name, **options).eval(), [torch.rand(3, 40, 40)]
    torch.save({"model": module.state_dict()}, path)
    source = load_source(f"torchvision:{name}", weights=path)
    assert source.labels is None
    torch.testing.assert_close(source.module(images), module(images), rtol=0, atol=0)


def test_a_tuned_detector_keeps_its_norms_frozen_and_its_anchors(path):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    module = models.get_model(name, weights_backbone=None)
    module.roi_heads.box_predictor = FastRCNNPredictor(1024, 2)
    torch.save(state := module.state_dict(), path)
    loaded = load_source(f"torchvision:{name}", weights=path).module
    assert type(loaded.backbone.body["0"][1]) is FrozenBatchNorm2d
    ours, theirs = (each.roi_heads.state_dict() for each in (loaded, module))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    fewer = {key: x[:3] for key, x in state.items() if key.startswith("rpn.head.cls_logits")}
    torch.save(state | fewer, path)
    with pytest.raises(ValueError, match="size mismatch for rpn"):
        load_weights(module, path, any_classes=True)


def test_transformers_with_other_classes(path, tmp_path):
    sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    sizes |= dict(image_size=16, patch_size=4)
    kind = transformers.ViTForImageClassification
    kind(transformers.ViTConfig(**sizes, num_labels=3)).save_pretrained(tmp_path / "base")
    tuned = kind(transformers.ViTConfig(**sizes, id2label={0: "no", 1: "yes"})).eval()
    tuned.save_pretrained(tmp_path / "tuned", max_shard_size="2KB")
    torch.save(as_lightning_saves(tuned), path)
    x = torch.rand(1, 3, 16, 16)
    for weights, labels in [(tmp_path / "tuned", ("no", "yes")), (path, None)]:
        source = load_source(f"transformers:{tmp_path / 'base'}", weights=weights)
        assert source.labels == labels
        torch.testing.assert_close(source.module(x).logits, tuned(x).logits)
