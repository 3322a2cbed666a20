import io

import pytest
import torch
from torch import nn
from torch.export import Dim

import relay_frontend as relay
from tests.helpers import Applying, assert_close, assert_matches_torch


def written_before(x):
    y = x.transpose(1, 2) + 1
    y[:, 1].masked_fill_(y[:, 1] > 1, 0)
    return y.as_strided((5, 4), (7, 2))


def test_it_reads_memory_as_pytorch_lays_it_out():
    conv = nn.Conv2d(3, 8, 1).requires_grad_(False)

    def function(x):
        last = x.contiguous(memory_format=torch.channels_last)
        sources = [x, x[1:], x[1, 1:, ::2], x.permute(3, 1, 0, 2), x[:, :1].expand(2, 9, 4, 5)]
        sources += [last, last[1] * 2, conv(x), conv(last), x.mT.reshape(-1), x.mT + 1]
        reads = [source.as_strided((3, 4), (7, 2)) for source in sources]
        return (
            reads,
            x[1].as_strided((2, 3), (0, 11), 5),
            reads[1][1:].as_strided((4,), (3,)),
            x.as_strided((), (), 119),
            x.as_strided((0, 3), (9, 1000)),
            torch.as_strided_copy(x[1], (2, 2), (1, 30)),
            written_before(x),
        )

    assert_matches_torch(function, torch.randn(2, 3, 4, 5))


def test_dynamic_sizes_strides_and_offsets():
    def function(x):
        rows, columns = x.shape
        windows = x.as_strided((rows, columns - 2, 3), (x.stride(0), 1, 1))
        return windows, (x.T * 2)[1:, 1:].as_strided((2, 2), (1, 2)), x[-1].as_strided((2,), (2,))

    shapes = ({0: Dim("rows"), 1: Dim("columns")},)
    model = relay.compile(function, (torch.randn(4, 6),), dynamic_shapes=shapes)
    for x in (torch.randn(3, 3), torch.randn(9, 17)):
        assert_close(model(x), function(x))
    with pytest.raises(ValueError, match=r"as_strided|other sizes"):
        model(torch.randn(2, 3))


def written_through(x):
    y = x + 1
    y.as_strided((2,), (3,)).zero_()
    return y


def written_after(x):
    y = x + 1
    view = y.as_strided((2,), (3,))
    y[0] = 0
    return view


@pytest.mark.parametrize("function", [written_through, written_after])
def test_a_later_write_is_refused(function):
    with pytest.raises(
        relay.UnsupportedOperatorError, match="as_strided of a tensor that is later"
    ):
        relay.compile(function, (torch.randn(3, 4),))


def test_an_example_whose_layout_matters_is_refused():
    for x in (torch.randn(4, 3).T, torch.randn(4, 4)[1:]):
        with pytest.raises(ValueError, match=r"call \.contiguous\(\) on its source"):
            relay.compile(lambda x: x.as_strided((2, 2), (1, 2), 1), (x,))


def test_a_call_whose_layout_matters_is_refused(tmp_path):
    def function(relative, placed, parts):
        hidden = torch.mm(parts["free"], parts["free"]) + parts["added"]
        reads = relative.as_strided((2,), (1,)), placed[1:].as_strided((2,), (1,), 1)
        return *reads, hidden.as_strided((2,), (1,))

    def call(model, relative, placed, free, added):
        return model(relative, placed, {"free": free, "added": added})

    x, later = torch.randn(3, 3), torch.randn(4, 3)[1:]
    relay.compile(function, (x, x, {"free": x, "added": x})).save(tmp_path / "model.tvm")
    model = relay.load(tmp_path / "model.tvm")
    assert_close(call(model, later, x, x.T, later), call(function, later, x, x.T, later))
    for name, inputs in {
        "relative": (x.T, x, x, x),
        "placed": (x, later, x, x),
        r"parts\['added'\]": (x, x, x, x.T),
    }.items():
        with pytest.raises(ValueError, match=f"input {name} has the strides .* pass its .clone"):
            call(model, *inputs)


def test_an_exported_program_keeps_its_examples_layout():
    module, x = Applying(lambda x: x.as_strided((2, 2), (1, 2))), torch.randn(4, 3).T
    model = relay.compile(torch.export.export(module, (x,)))
    assert_close(model(x), module(x))
    with pytest.raises(ValueError, match="lay it out as the example was"):
        model(x.contiguous())


def test_memory_beyond_a_weight_is_refused():
    weight = torch.randn(4, 4)[1:3]
    with pytest.raises(ValueError, match="does not lie in its source's 8 elements"):
        relay.compile(lambda x: x + weight.as_strided((3,), (5,)), (torch.randn(3),))


def test_an_exported_program_is_left_as_it_was_and_a_saved_one_is_right_or_refused():
    def reloaded(program):
        torch.export.save(program, file := io.BytesIO())
        file.seek(0)
        return torch.export.load(file)

    x = torch.randn(3, 4)
    relative = Applying(lambda x: x.T[:, 1:].T.as_strided((2, 2), (1, 2)))
    absolute = Applying(lambda x: x[1:].as_strided((2, 2), (1, 2), 1))
    program = torch.export.export(absolute, (x,))
    before = str(program.graph)
    assert relay.verify(program).ok and str(program.graph) == before
    assert_close(relay.compile(reloaded(torch.export.export(relative, (x,))))(x), relative(x))
    with pytest.raises(relay.UnsupportedOperatorError, match="whose own offset is not known"):
        relay.compile(reloaded(program))
