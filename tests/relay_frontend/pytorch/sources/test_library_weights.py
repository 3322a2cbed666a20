"""`--weights FILE` gives the network that the library builds for the same weights."""

import hashlib

import pytest
import torch
import transformers
from torch import nn
from torchvision import models
from torchvision.ops import FrozenBatchNorm2d

from relay_frontend.pytorch.sources import load_source

pytestmark = pytest.mark.filterwarnings("ignore:auxiliary heads", "ignore:googlenet is built")


def published(name, state, monkeypatch, weights="DEFAULT"):
    """What torchvision builds when it has downloaded `state`."""
    with monkeypatch.context() as patch:
        patch.setattr(models._api, "load_state_dict_from_url", lambda *_, **__: state)
        return models.get_model(name, weights=weights).eval()


def from_file(name, state, path):
    torch.save(state, path)
    return load_source(f"torchvision:{name}", weights=path)


@pytest.mark.parametrize(
    ("name", "options"),
    [("googlenet", {"init_weights": False}), ("deeplabv3_mobilenet_v3_large", {"aux_loss": True})],
)
def test_a_builder_that_changes_with_weights(tmp_path, monkeypatch, name, options):
    backbone = {"weights_backbone": None} if "aux_loss" in options else {}
    state = models.get_model(name, **options, **backbone).state_dict()
    expected, x = published(name, state, monkeypatch), torch.rand(1, 3, 32, 32)
    for layout in (state, expected.state_dict()):
        module = from_file(name, layout, tmp_path / "w.pth").module
        assert getattr(module, "transform_input", True)
        torch.testing.assert_close(module(x), expected(x), rtol=0, atol=0)


def test_a_quantizable_model_takes_the_weights_of_its_floats(tmp_path):
    floats, x = models.shufflenet_v2_x0_5().eval(), torch.rand(1, 3, 32, 32)
    source = from_file("quantized_shufflenet_v2_x0_5", floats.state_dict(), tmp_path / "w.pth")
    torch.testing.assert_close(source.module(x), floats(x), rtol=0, atol=0)


def test_a_detectors_norms_are_frozen_unless_they_were_trained(tmp_path):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    state = models.get_model(name, weights_backbone=None).state_dict()
    for count, kind in [(0, FrozenBatchNorm2d), (7, nn.BatchNorm2d)]:
        state["backbone.body.0.1.num_batches_tracked"].fill_(count)
        module = from_file(name, state, tmp_path / "w.pth").module
        assert type(module.backbone.body["0"][1]) is kind


def test_a_published_file_brings_its_own_preprocessing(tmp_path, monkeypatch):
    state, first = models.mobilenet_v2().state_dict(), models.MobileNet_V2_Weights.IMAGENET1K_V1
    path = tmp_path / "w.pth"
    assert from_file("mobilenet_v2", state, path).preprocessing.resize == 232
    named = from_file("mobilenet_v2", state, tmp_path / first.url.rpartition("/")[2])
    assert (named.preprocessing.resize, named.labels[0]) == (256, "tench")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(first.value, "url", f"mobilenet_v2-{digest[:8]}.pth")
    assert load_source("torchvision:mobilenet_v2", weights=path).preprocessing.resize == 256


@pytest.fixture
def small_vits(monkeypatch):
    """Each of torchvision's vision transformers with one narrow layer."""
    whole = models.vision_transformer.VisionTransformer
    small = dict(num_layers=1, num_heads=1, hidden_dim=4, mlp_dim=4)
    monkeypatch.setattr(
        models.vision_transformer, "VisionTransformer", lambda **sizes: whole(**sizes | small)
    )


@pytest.mark.parametrize(
    ("name", "size"), [("vit_b_16", 224), ("vit_b_16", 384), ("vit_h_14", 518), ("vit_h_14", None)]
)
def test_a_vision_transformer_gets_images_of_its_size(tmp_path, small_vits, name, size):
    if size:
        state = models.get_model(name, image_size=size).state_dict()
        source = from_file(name, state, tmp_path / "w.pth")
    else:
        source = load_source(f"torchvision:{name}", values_matter=False)
    assert source.preprocessing.crop == (size or 224,) * 2
    assert source.module(*source.example_args).shape == (1, 1000)


SIZES = dict(image_size=16, patch_size=4, num_labels=3)
CONFIGS = {
    "ViT": dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8),
    "Swin": dict(embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=2),
}


@pytest.mark.parametrize("family", CONFIGS)
def test_a_checkpoint_of_transformers(tmp_path, family):
    config = getattr(transformers, f"{family}Config")(**SIZES, **CONFIGS[family])
    expected = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    expected.save_pretrained(tmp_path)
    state, x = expected.state_dict(), torch.rand(1, 3, 16, 16)
    torch.save(state, tmp_path / "state.pt")
    for name in ("model.safetensors", "state.pt"):
        module = load_source(f"transformers:{tmp_path}", weights=tmp_path / name).module
        torch.testing.assert_close(module(x).logits, expected(x).logits)

    key = "classifier.bias"
    lacking = {name: value for name, value in state.items() if name != key}
    for wrong in (lacking, state | {key: torch.ones(4)}, state | {f"{key}2": torch.ones(3)}):
        torch.save(wrong, tmp_path / "wrong.pt")
        with pytest.raises(ValueError, match=f"do not fit the model: .*{key}"):
            load_source(f"transformers:{tmp_path}", weights=tmp_path / "wrong.pt")
