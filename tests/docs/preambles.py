"""What each page takes for granted: tiny models and files, under the names that its text uses.

A preamble runs in the page's folder and returns the names. It prints the messages that the page
quotes. Imports are left to the page wherever it shows them.
"""

import shutil
import types
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
import tvm
from PIL import Image
from torch import nn
from torchvision.models.detection.transform import GeneralizedRCNNTransform

import relay_frontend as relay
import schedules
import topi_ext
from tests import onnx_models
from tests.docs.pages import ROOT
from tests.relay_frontend.cli.running.samples import flashes, video
from tests.relay_frontend.pytorch.capture import detectors
from tests.schedules.cuda import jobs
from tests.schedules.cuda.machines import Emulator


class Classifier(nn.Module):
    num_classes = 1000

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, self.num_classes)

    def forward(self, x):
        return self.fc(x[:, :, 0, 0])


class Detector(nn.Module):
    """It takes and returns what Mask R-CNN does, and compiles in a tenth of the time."""

    def __init__(self):
        super().__init__()
        self.transform = GeneralizedRCNNTransform(8, 8, [0] * 3, [1] * 3)  # marks a detector

    def forward(self, images):
        image = images[0]
        scores = image[:, 0, 0]
        boxes = scores[:, None] * torch.arange(4.0)
        return [dict(boxes=boxes, scores=scores, labels=scores.long(), masks=image[:, None])]


class Detr(nn.Module):
    config = types.SimpleNamespace(id2label={0: "cat", 1: "dog", 2: "bird"})

    def forward(self, pixel_values):
        queries = pixel_values.mean((2, 3))[..., None] * torch.arange(4.0)
        return types.SimpleNamespace(logits=queries, pred_boxes=queries.sigmoid())


@torch.library.custom_op("mylib::conv3x3", mutates_args=())
def conv3x3(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return nn.functional.conv2d(x, weight, padding=1)


conv3x3.register_fake(lambda x, weight: x.new_empty(x.shape[0], weight.shape[0], *x.shape[2:]))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def named(**layers):
    return nn.Sequential(OrderedDict(layers))


def shrink_libraries(patch):
    """Names are still checked by the libraries, which also give the preprocessing and labels."""

    def from_timm(name, pretrained):
        module = Classifier()
        module.pretrained_cfg = timm.get_pretrained_cfg(name, allow_unregistered=False).to_dict()
        return module

    def from_torchvision(name, **options):
        return Detector() if "rcnn" in name else Classifier()

    patch.setattr(timm, "create_model", from_timm)
    patch.setattr(torchvision.models, "get_model", from_torchvision)
    patch.setattr(torchvision.models, "resnet18", Classifier)
    Image.new("RGB", (64, 48), "orange").save("photo.jpg")


def print_error(kind, function, *args):
    with pytest.raises(kind) as raised:
        function(*args)
    print(f"{raised.typename}: {raised.value}")


def readme(patch, cleanup):
    shrink_libraries(patch)
    return dict(module=Classifier().eval(), image=torch.rand(1, 3, 8, 8))


def cuda(patch, cleanup):
    """The emulator stands in for nvcc and the GPU. It takes NumPy arrays, in its own process."""
    folder = Path.cwd()
    emulator = Emulator(folder, is_sanitized=False)
    cleanup.callback(emulator.close)
    cleanup.enter_context(emulator.compiling())

    def load(path):
        return lambda *args: emulator.run(jobs.call_model, folder / path, [args])[0]

    patch.setattr(relay, "load", load)
    patch.setattr(torch.Tensor, "cuda", torch.Tensor.numpy)
    return dict(relay=relay, module=nn.ReLU(), image=torch.rand(1, 3, 8, 8))


def deploying(patch, cleanup):
    shrink_libraries(patch)
    return {}


def command_line(patch, cleanup):
    shrink_libraries(patch)
    sizes = dict(hidden_size=8, intermediate_size=8, num_attention_heads=1, num_hidden_layers=0)
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes))
    for part in (vit, transformers.ViTImageProcessorPil()):
        part.save_pretrained("google/vit-base-patch16-224")  # a folder wins over the hub
    patch.setattr(transformers.DetrForObjectDetection, "from_pretrained", lambda name: Detr())
    Path("photos").mkdir()
    Image.radial_gradient("L").save("photos/one.png")
    video("clip.mp4", flashes(2))
    return {}


def detectors_page(patch, cleanup):
    return dict(detector=detectors.detector(detectors.ssd), image=torch.rand(3, 48, 40))


def onnx_page(patch, cleanup):
    text = "g (float[n, 3, h, w] x) => (float[n, 3] y) { a = GlobalMaxPool (x) y = Flatten (a) }"
    Path("model.onnx").write_bytes(onnx_models.parsed(text).SerializeToString())
    np.save("image.npy", image := onnx_models.noise(1, 3, 32, 32))
    return dict(image=image)


def precision(patch, cleanup):
    shrink_libraries(patch)
    Path("photographs").mkdir()
    Image.radial_gradient("L").save("photographs/one.png")
    samples = torch.rand(2, 1, 3, 8, 8)
    return dict(module=Classifier().eval(), x=samples[0], samples=samples)


def own_operators(patch, cleanup):
    cleanup.callback(torch._dynamo.reset)
    return {}


def pytorch(patch, cleanup):
    x, weight = torch.rand(1, 3, 8, 8), torch.rand(4, 3, 3, 3)
    unsupported = named(
        edge=Apply(lambda x: x.view(torch.int32).float()), stats=Apply(torch.digamma)
    )
    print_error(relay.UnsupportedOperatorError, relay.compile, unsupported, (x,))
    wrong = {"aten::tanh": lambda inputs, input_types: inputs[0]}
    tanh = named(layer2=nn.Sequential(named(act=nn.Tanh())))
    print(relay.verify(tanh, (x,), custom_convert_map=wrong))
    return dict(
        head=lambda features, rois: torchvision.ops.roi_align(features, rois, 2),
        features=x,
        rois=torch.tensor([[0.0, 1, 1, 5, 5]] * 2),
        net=lambda x: conv3x3(x, weight),
        module=nn.ReLU(),
        x=x,
    )


def relay_page(patch, cleanup):
    x = torch.rand(1, 3, 224, 224)
    return dict(
        script_module=torch.jit.trace(Classifier().eval(), x),
        array=x.numpy(),
        model=Detector(),
        image=torch.rand(1, 3, 300, 300).numpy(),
    )


def shapes(patch, cleanup):
    print_error(ValueError, relay.output_shape_for, torchvision.models.resnet18(), (1, 4, 224, 224))
    return {}


def training(patch, cleanup):
    patch.setenv("TOPI_EXT_CACHE_DIR", str(Path.cwd()))
    cleanup.callback(torch._dynamo.reset)
    return {}


def tuning(patch, cleanup):
    shrink_libraries(patch)
    for copy, log in zip(("a.jsonl", "b.jsonl"), sorted(ROOT.glob("tune_logs/*/*.jsonl"))):
        shutil.copy(log, copy)
    mod, params = relay.frontend.from_pytorch(nn.Linear(8, 8), [("x", (4, 8))])
    modules = dict(relay=relay, schedules=schedules, te=tvm.te, topi_ext=topi_ext)
    return dict(mod=mod, params=params, **modules)


PREAMBLES = {
    "README.md": readme,
    "docs/c.md": deploying,
    "docs/command-line.md": command_line,
    "docs/cuda.md": cuda,
    "docs/deploying.md": deploying,
    "docs/detectors.md": detectors_page,
    "docs/frames.md": deploying,
    "docs/onnx.md": onnx_page,
    "docs/own-operators.md": own_operators,
    "docs/precision.md": precision,
    "docs/pytorch.md": pytorch,
    "docs/relay.md": relay_page,
    "docs/shapes.md": shapes,
    "docs/training.md": training,
    "docs/tuning.md": tuning,
}
