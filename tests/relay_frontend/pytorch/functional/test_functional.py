"""The drop-ins, against torchvision's and PyTorch's operators."""

import inspect
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torchvision import ops

import relay_frontend as relay
from relay_frontend.pytorch import functional
from relay_frontend.pytorch.functional import building, cache
from relay_frontend.runtime.model import runner_of
from tests.helpers import assert_close, python_running
from tests.topi_ext.gradients.backward_passes import rois, with_gradients

THEIRS = {name: getattr(F if "fold" in name else ops, name) for name in functional.__all__}


def image(batch=2, height=9, width=11):
    return torch.randn(batch, 4, height, width)


def deformed(batch, height, width):
    offset, mask = torch.randn(batch, 36, height, width) * 2, torch.rand(batch, 18, height, width)
    return image(batch, height, width), offset, torch.randn(6, 2, 3, 3), torch.randn(6), mask


# Each is a function of a library and tensors, and what makes tensors of some sizes.
CASES = {
    "roi_align": (
        lambda lib, x, boxes: lib["roi_align"](x, boxes.detach(), (3, 2), 0.8, 2, True),
        lambda n, h, w, count: (image(n, h, w), rois(count, n)),
    ),
    "adaptive roi_align of a list": (
        lambda lib, x, boxes: lib["roi_align"](
            x, list(boxes.detach()[:, 1:].tensor_split(len(x))), 3
        ),
        lambda n, h, w, count: (image(n, h, w), rois(count, n)),
    ),
    "roi_pool with ties": (
        lambda lib, x, boxes: lib["roi_pool"](x, boxes.detach(), (2, 3), 0.8),
        lambda n, h, w, count: (image(n, h, w).round(), rois(count, n)),
    ),
    "deform_conv2d": (
        lambda lib, *args: lib["deform_conv2d"](*args[:4], padding=(1, 1), mask=args[4]),
        lambda n, h, w, _: deformed(n, h, w),
    ),
    "deform_conv2d on whole pixels": (
        lambda lib, x, offset, weight: lib["deform_conv2d"](x, offset, weight, padding=(1, 1)),
        lambda n, h, w, _: [tensor.round() for tensor in deformed(n, h, w)[:3]],
    ),
    "unfold and fold": (
        lambda lib, x: lib["fold"](
            lib["unfold"](x, (3, 2), 1, 1, (1, 2)).sin(), x.shape[2:], (3, 2), 1, 1, (1, 2)
        ),
        lambda n, h, w, _: (image(n, h, w),),
    ),
}
OURS = vars(functional)


@pytest.mark.parametrize("name", functional.__all__)
def test_signatures(name):
    ours, theirs = (inspect.signature(lib[name]).parameters.values() for lib in (OURS, THEIRS))
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


@pytest.mark.parametrize("case", CASES)
def test_one_kernel_serves_all_sizes_and_gives_the_same_bits(case, monkeypatch):
    function, make = CASES[case]
    for sizes in [(1, 1, 1, 0), (2, 9, 11, 13), (3, 20, 5, 1), (2, 30, 40, 300)]:
        args = make(*sizes)
        got, again, want = (
            with_gradients(lambda *args, lib=lib: function(lib, *args), *args)
            for lib in (OURS, OURS, THEIRS)
        )
        assert_close(got, want)
        assert all(map(torch.equal, got, again))
        monkeypatch.setattr(building, "build", None)


def test_nms():
    for count in (0, 1, 200):
        boxes, scores = rois(count)[:, 1:].sort(1).values, torch.rand(count, requires_grad=True)
        assert_close(functional.nms(boxes, scores, 0.3), ops.nms(boxes, scores, 0.3))


def test_views_doubles_and_single_images():
    x, boxes = image().double().transpose(2, 3)[:, :, 1:], rois(5).double()
    assert_close(functional.roi_align(x, boxes, np.array([2, 2])), ops.roi_align(x, boxes, 2))
    assert_close(functional.unfold(image()[0] * 0, (3, 2), 1, 1, (1, 2)), torch.zeros(24, 54))


def test_boxes_get_no_gradient():
    x, boxes = image().requires_grad_(), rois(3).requires_grad_()
    functional.roi_align(x, boxes, 3).sum().backward()
    assert boxes.grad is None and x.grad.any()


def test_opcheck():
    x, offset, weight, bias, mask = (t.requires_grad_() for t in deformed(2, 9, 11))
    own, window = torch.ops.topi_ext, (3, 2, 1, 1, 1, 1, 1, 2)
    for operator, args in [
        (own.roi_align, (x, rois(4), 0.8, 3, 2, 2, True)),
        (own.roi_pool, (x, rois(4), 0.8, 2, 3)),
        (own.deform_conv2d, (x, weight, offset, mask, bias, 1, 1, 1, 1, 1, 1, True)),
        (own.nms, (rois(9)[:, 1:].contiguous(), torch.rand(9), 0.3)),
        (own.unfold, (x, *window)),
        (own.fold, (torch.randn(2, 24, 54, requires_grad=True), 9, 11, *window)),
    ]:
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


def test_export_and_compile():
    def model(x, boxes):
        kept = boxes[functional.nms(boxes[:, 1:], boxes.sum(1), 0.3)]
        window = (3, 2), 1, 1, (1, 2)
        x = functional.fold(functional.unfold(x, *window), x.shape[2:], *window)
        return functional.roi_align(x, kept, 3), functional.roi_pool(x, kept, (2, 3), 0.8)

    args, sides = (image(), rois(9)), {2: Dim("height", min=1), 3: Dim("width", min=1)}
    compiled = relay.compile(model, args, dynamic_shapes=(sides, {0: Dim.DYNAMIC}))
    args = image(2, 12, 7), rois(20)
    assert_close(compiled(*args), model(*args))
    assert_close(torch.compile(model, backend="aot_eager")(*args), model(*args))


def test_autocast_runs_in_float32():
    x, boxes = image().bfloat16(), rois(4)
    with torch.autocast("cpu"):
        assert_close(functional.roi_align(x, boxes, 3), ops.roi_align(x.float(), boxes, 3))


def second_derivative():
    x = image().requires_grad_()
    loss = functional.roi_align(x, rois(3), 3).square().sum()
    torch.autograd.grad(loss, x, create_graph=True)[0].sum().backward()


def forward_mode():
    with torch.autograd.forward_ad.dual_level():
        functional.roi_align(torch.autograd.forward_ad.make_dual(image(), image()), rois(3), 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: functional.roi_align(image().half(), rois(1), 3), ValueError, "dtype float16"),
        (lambda: functional.roi_align(image(), rois(1).double(), 3), TypeError, "boxes is float64"),
        (
            lambda: functional.roi_align(image(), rois(1) + 9, 3),
            ValueError,
            "box 0 has batch index",
        ),
        (lambda: functional.roi_align(image()[0], rois(1), 3), ValueError, "4 dimensions"),
        (lambda: functional.roi_pool(image(), [rois(1)], 3), ValueError, r"\(L, 4\) tensor"),
        (lambda: functional.unfold(image(1, 0), (3, 2), 1, 1, (1, 2)), ValueError, "does not fit"),
        (lambda: functional.unfold(image()[0, 0], 2), ValueError, "needs 3 or 4 axes"),
        (lambda: functional.roi_pool(image(), rois(1), 2.5), ValueError, "must be an integer"),
        (second_derivative, NotImplementedError, "roi_align has no second derivative"),
        (forward_mode, NotImplementedError, "roi_align has no forward-mode derivative"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_cache_on_disk(tmp_path, monkeypatch):
    script = """
        import multiprocessing, sys, torch
        from relay_frontend.pytorch import functional

        def unfold():
            x = torch.randn(1, 2, 5, 5)
            assert torch.equal(functional.unfold(x, 2), torch.nn.functional.unfold(x, 2))

        def in_children(*jobs):
            children = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
            for child in children:
                child.start()
            for child in children:
                child.join()
                assert child.exitcode == 0

        def race():
            import relay_frontend.pytorch.functional.building  # once for both

            in_children(unfold, unfold)

        in_children(race)
        unfold()
        print("compiled" if "tvm" in sys.modules else "loaded")
    """
    monkeypatch.setenv("TOPI_EXT_CACHE_DIR", str(tmp_path))
    result = subprocess.run(python_running(script), capture_output=True, text=True, timeout=120)
    assert result.stdout == "loaded\n", result.stderr
    assert len(list(tmp_path.iterdir())) == 1


def test_an_entry_that_is_damaged_or_holds_another_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPI_EXT_CACHE_DIR", str(tmp_path))
    x = torch.arange(3.0)
    models = {name: relay.compile(getattr(torch, name), (x,)) for name in ("sin", "cos")}

    def is_compiled(name):
        builds = []

        def build():
            builds.append(name)
            return runner_of(models[name]).artifact

        model = cache.model(name, name, torch.device("cpu"), 1, build)
        assert_close(model(x), getattr(torch, name)(x))
        assert runner_of(model).artifact.labels is None
        return bool(builds)

    assert is_compiled("sin") and is_compiled("cos") and not is_compiled("sin")
    (entry,) = tmp_path.glob("sin*")
    next(tmp_path.glob("cos*")).replace(entry)
    assert is_compiled("sin") and not is_compiled("sin")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert is_compiled("sin") and not is_compiled("sin")


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TOPI_EXT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    x = image()
    assert_close(functional.unfold(x, 4), F.unfold(x, 4))
    assert "compiled again by the next process" in caplog.text
