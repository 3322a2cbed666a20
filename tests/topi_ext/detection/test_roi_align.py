import functools

import pytest
import torch
import tvm
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import roi_align
from tvm import te

import topi_ext
from tests.helpers import assert_close, assert_declares, declared, nhwc, placeholders

GRID = (10 * torch.arange(6.0)[:, None] + torch.arange(6.0)).reshape(1, 1, 6, 6)


@functools.cache
def kernel(*options):
    return declared(
        lambda x, boxes: topi_ext.roi_align(x, boxes, *options),
        *(GRID, torch.empty(0)),
        shapes=[("n", 1, "h", "w"), ("k", 5)],
    )


def ours(image, boxes, output_size, *, aligned, spatial_scale=1.0, sampling_ratio=-1):
    like = torch.empty(len(boxes), 1, output_size, output_size)
    run = kernel(output_size, spatial_scale, sampling_ratio, aligned)
    return run(like, image, torch.tensor(boxes).float().reshape(-1, 5))


def test_the_half_pixel_comes_off_after_scaling():
    image = torch.arange(196.0).reshape(1, 1, 14, 14)
    got = ours(image, [[0, 0, 56, 448, 392]], 2, spatial_scale=14 / 448, aligned=True)
    assert_close(got.flatten(), torch.tensor([57.25, 64.25, 130.75, 137.75]))


@pytest.mark.parametrize(("aligned", "first"), [(True, 8.25), (False, 13.75)])
def test_aligned_and_not(aligned, first):
    got = ours(GRID, [[0, 1, 1, 3, 3]], 4, aligned=aligned)
    assert_close(got[0, 0, 0], first + torch.arange(4) / 2)


@pytest.mark.parametrize(
    ("aligned", "ratio", "want"), [(True, 2, 16.5), (True, -1, 0), (False, -1, 27.5)]
)
def test_a_box_with_no_area(aligned, ratio, want):
    got = ours(GRID, [[0, 2, 2, 2, 2]], 4, aligned=aligned, sampling_ratio=ratio)
    offsets = (torch.arange(4) - 1.5) / 4 * (not aligned)  # then the box grows to a whole pixel
    assert torch.equal(got[0, 0], want + 10 * offsets[:, None] + offsets)


def test_no_boxes():
    assert ours(GRID, [], 4, aligned=True).shape == (0, 1, 4, 4)
    result = topi_ext.roi_align(te.placeholder((1, 3, 6, 6)), te.placeholder((0, 5)), (2, 4))
    assert [int(size) for size in result.shape] == [0, 3, 2, 4]


@pytest.mark.parametrize("index", [1, -1, 1000])
def test_a_bad_batch_index_names_the_box(index):
    with pytest.raises(ValueError, match=f"box 1 has batch index {index},"):
        ours(GRID, [[0, 1, 1, 3, 3], [index, 1, 1, 3, 3], [7, 0, 0, 1, 1]], 4, aligned=True)


def test_a_box_has_no_image_in_an_empty_batch():
    with pytest.raises(ValueError, match="box 0 has batch index 0,"):
        ours(GRID[:0], [[0, 1, 1, 3, 3]], 4, aligned=True)


@pytest.mark.parametrize("wild", [float("nan"), float("inf"), -float("inf"), 1e30])
@pytest.mark.parametrize("column", range(5))
def test_a_wild_coordinate_names_the_box(wild, column):
    boxes = [[0, 1, 1, 3, 3] for _ in range(3)]
    boxes[2][column] = wild
    with pytest.raises(ValueError, match="box 2 holds a NaN, an infinity"):
        ours(GRID, boxes, 4, aligned=True)


def test_a_huge_box_costs_no_more_than_the_map():
    boxes = [[0, -700, -900, 800, 600]]
    assert_close(
        ours(GRID, boxes, 4, aligned=True),
        roi_align(GRID, torch.tensor(boxes).float(), 4, aligned=True),
    )
    # torchvision would take 10^14 samples, each on average worth this much
    assert 0 <= ours(GRID, [[0, -8e6, -8e6, 8e6, 8e6]], 4, aligned=True).sum() < 1e-9


@given(
    st.integers(1, 80),
    st.tuples(st.integers(1, 24), st.integers(1, 24)),
    st.tuples(st.integers(1, 7), st.integers(1, 7)),
    st.sampled_from([1.0, 0.25, 0.3, 2.0]),
    st.sampled_from([-1, 0, 1, 2, 3]),
    st.booleans(),
    st.sampled_from(["NCHW", "NHWC"]),
)
def test_options(channels, size, bins, scale, ratio, aligned, layout):
    image = torch.randn(2, channels, *size)
    # Inverted, outside and whole-numbered boxes, whose samples fall exactly on the map's edges.
    corners = (torch.rand(200, 4) * 40 - 8) / scale
    corners[::2] = corners[::2].round()
    if aligned and ratio <= 0:  # torchvision fails on a box that is inverted along just one axis
        corners = corners.view(-1, 2, 2).sort(1).values.flatten(1)
        corners[::5] = corners[::5].roll(2, 1)
    boxes = torch.cat([torch.randint(2, (200, 1)), corners], 1)
    lay = nhwc if layout == "NHWC" else lambda tensor: tensor
    assert_declares(
        lambda x, boxes: topi_ext.roi_align(x, boxes, bins, scale, ratio, aligned, layout),
        lambda *_: lay(roi_align(image, boxes, bins, scale, ratio, aligned)),
        *(lay(image), boxes),
    )


def test_stock_tvm_compiles_the_declaration():
    boxes = torch.tensor([[0, 1, 1, 5, 4.0], [0, 2, 2, 2, 2]])
    inputs, out = placeholders([GRID, boxes]), tvm.runtime.empty((2, 1, 2, 2))
    function = te.create_prim_func([*inputs, topi_ext.roi_align(*inputs, 2, aligned=True)])
    tvm.compile(function, "llvm")(*(tvm.runtime.tensor(t.numpy()) for t in (GRID, boxes)), out)
    assert_close(out.numpy(), roi_align(GRID, boxes, 2, aligned=True))


def test_boxes_as_a_list_with_one_tensor_an_image():
    assert_declares(
        lambda x, *boxes: topi_ext.roi_align(x, list(boxes), 2),
        lambda x, *boxes: roi_align(x, list(boxes), 2),
        *(torch.randn(3, 5, 9, 9), torch.rand(2, 4) * 9, torch.empty(0, 4), torch.rand(3, 4) * 9),
    )


def test_boxes_need_five_columns():
    with pytest.raises(ValueError, match=r"must be \(K, 5\), but they are \(3, 4\)"):
        topi_ext.roi_align(te.placeholder((1, 3, 6, 6)), te.placeholder((3, 4)), 2)
