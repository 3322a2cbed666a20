import sys

import numpy as np
import pytest
import torch
import transformers
from torch.utils import _pytree as pytree

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.pytorch.sources import load_source
from relay_frontend.runtime.model import runner_of

OUTPUTS = "transformers.modeling_outputs"
X = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def vit():
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=16,
        patch_size=8,
        initializer_range=0.5,
        id2label={0: "cat", 1: "dog", 2: "bird"},
    )
    return transformers.ViTForImageClassification(config).eval()


def tiny_detr():
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 8, 8],
        depths=[1, 1, 1],
        layer_type="basic",
        out_features=["stage3"],
    )
    layers = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=6,
        num_labels=3,
        init_std=0.3,
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in layers.items()},
    )
    return transformers.DetrForObjectDetection(config).eval().requires_grad_(False)


def test_detr_ignores_its_padding_at_any_size():
    def padded(height, width):
        mask = torch.ones(2, height, width, dtype=torch.int64)
        mask[0, height // 2 :], mask[1, :, width // 3 :] = 0, 0
        return {"pixel_values": torch.randn(2, 3, height, width), "pixel_mask": mask}

    detr, height, width = tiny_detr(), torch.export.Dim("height"), torch.export.Dim("width")
    sizes = {"pixel_values": {2: height, 3: width}, "pixel_mask": {1: height, 2: width}}
    model = relay.compile(detr, example_kwargs=padded(64, 80), dynamic_shapes=sizes)
    for inputs in (padded(64, 80), padded(131, 53)):
        ours, theirs = model(**inputs), detr(**inputs)
        torch.testing.assert_close(dict(ours), dict(theirs), atol=1e-4, rtol=1e-4)
        assert (detr(inputs["pixel_values"]).logits - theirs.logits).abs().max() > 1e-2


def test_a_named_model_takes_keywords_and_returns_its_class(vit, tmp_path, monkeypatch):
    vit.save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(tmp_path)
    file = str(tmp_path / "vit.tvm")
    assert main(["compile", f"transformers:{tmp_path}", "--pretrained", "-o", file]) == 0
    model, expected = relay.load(file), vit(pixel_values=X)
    assert runner_of(model).artifact.labels == ("cat", "dog", "bird")
    assert runner_of(model).artifact.preprocessing.resize == (16, 16)
    result = model(pixel_values=X)
    assert type(result) is type(expected)
    torch.testing.assert_close(result.logits, expected.logits, atol=1e-4, rtol=1e-4)

    monkeypatch.delitem(sys.modules, OUTPUTS)
    plain = model(pixel_values=X.numpy())
    assert type(plain) is dict and np.array_equal(plain["logits"], result.logits)


def test_a_pt2_file_loads_with_or_without_transformers(vit, tmp_path, monkeypatch):
    path, expected = tmp_path / "vit.pt2", vit(pixel_values=X)
    torch.export.save(torch.export.export(vit, (), {"pixel_values": X}), path)
    source = load_source(str(path))
    assert type(source.module.module()(**source.example_kwargs)) is type(expected)

    monkeypatch.delitem(pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE, f"{OUTPUTS}.ImageClassifierOutput")
    monkeypatch.setitem(sys.modules, OUTPUTS, None)
    pytree.treespec_loads.cache_clear()
    result = load_source(str(path)).module.module()(pixel_values=X)
    pytree.treespec_loads.cache_clear()
    assert type(result) is dict and torch.equal(result["logits"], expected.logits)
