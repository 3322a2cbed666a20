"""What `ultralytics:` takes from a file, and what it refuses."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import relay_frontend as relay
from relay_frontend.pytorch.sources import load_source
from tests.helpers import assert_close
from tests.relay_frontend.pytorch.sources.yolo.models import (
    architecture,
    checkpoint,
    frame,
    trained,
    yolo,
)


def found_by(name, **options):
    found = load_source(f"ultralytics:{name}", **options).module(torch.from_numpy(frame(90, 96)))
    assert len(found["boxes"])
    return found


class Call:
    """Unpickling it calls `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_checkpoint_from_the_middle_of_training():
    from ultralytics.utils import DEFAULT_CFG

    ema = trained(architecture())
    ema.args = DEFAULT_CFG
    ema.criterion = ema.init_criterion()
    ema(torch.rand(4, 3, 96, 96))
    ema.half()
    other = copy.deepcopy(ema)
    torch.nn.init.zeros_(other.model[0].conv.weight)
    contents = {
        "model": other,
        "ema": ema,
        "optimizer": torch.optim.AdamW(ema.parameters()).state_dict(),
        "best_fitness": np.float64(0.3),
        "train_metrics": {"curve": np.arange(3.0)},
        "train_args": {"imgsz": 96, "save_dir": Path("runs")},
    }
    torch.save(contents, "last.pt")
    torch.save(ema.state_dict(), "state.pt")
    allowed = set(torch.serialization.get_safe_globals())
    source = load_source("ultralytics:last.pt")
    assert set(torch.serialization.get_safe_globals()) == allowed
    assert source.labels == ("cat", "dog", "hare") and not source.random_weights
    assert source.module.limit == (96, 96)
    want = found_by("Detect.yaml,imgsz=96,conf=0.1", weights=Path("state.pt"))
    assert_close(found_by("last.pt,conf=0.1"), want)


def test_a_checkpoint_that_was_saved_after_fusing():
    network = yolo(checkpoint(architecture())).model.fuse(verbose=False)
    torch.save({"model": network}, "fused,1.pt")
    assert_close(found_by("fused,1.pt,imgsz=96,conf=0.1"), found_by("best.pt,conf=0.1"))


def test_nothing_but_layers_is_unpickled():
    torch.save({"model": trained(architecture()), "note": Call(os.mkdir, "made")}, "odd.pt")
    with pytest.raises(ValueError, match=r"odd.pt needs \w+.mkdir, but only the layers"):
        load_source("ultralytics:odd.pt")
    assert not Path("made").exists()


def test_no_layers_constructor_runs():
    torch.save({"model": Call(torch.nn.Linear, 2, 2)}, "odd.pt")
    with pytest.raises(ValueError, match="more than layers and weights"):
        load_source("ultralytics:odd.pt")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.pt", "no such file: 'absent.pt'"),
        ("absent.yaml", "cannot build ultralytics:absent.yaml"),
        ("text.yaml", "cannot build ultralytics:text.yaml"),
        ("text.pt", "text.pt is damaged, or is not a checkpoint"),
        ("state.pt", "holds no ultralytics model.*--weights state.pt"),
        ("yolo11n-obb.yaml", "ends in OBB, but"),
        ("yolo11n-cls.yaml", "ends in Classify, but"),
        ("rtdetr-l.yaml", "ends in RTDETRDecoder, but"),
        ("state.pt,config=1", "no setting 'config'.*did you mean conf"),
        ("state.pt,conf=25", "cannot use conf=25: expected float <= 1"),
        ("state.pt,conf=nan", "cannot use conf=nan"),
        ("state.pt,imgsz=0", "cannot use imgsz=0"),
        ("state.pt,imgsz=64,32", "cannot use imgsz=64,32.*imgsz=384x640"),
        ("Detect.yaml,classes=3", "classes has 3, but the model's are 0 to 2"),
        ("Detect.yaml,nms=false", "no head that needs no NMS"),
    ],
)
def test_what_is_refused(name, message):
    architecture()
    Path("text.pt").write_text("words")
    Path("text.yaml").write_text("words: 1")
    torch.save({"weight": torch.ones(1)}, "state.pt")
    with pytest.raises(ValueError, match=message):
        load_source(f"ultralytics:{name}")


def test_a_checkpoint_of_another_task_is_refused_by_name():
    torch.save({"model": yolo(architecture("OBB")).model}, "turned.pt")
    with pytest.raises(ValueError, match=r"turned\.pt ends in OBB"):
        load_source("ultralytics:turned.pt")


def test_the_predictor_is_not_taken_for_its_network():
    with pytest.raises(TypeError, match=r"give its \.model\.eval\(\)"):
        relay.compile(yolo(architecture()), (torch.rand(1, 3, 32, 32),))


def test_nothing_is_downloaded():
    with pytest.raises(ValueError, match="nothing is downloaded"):
        load_source("ultralytics:yolo11n.pt", pretrained=True)
