import pytest
import torch
from torch import nn
from torch.export import Dim

import relay_frontend as relay
from relay_frontend.pytorch.api import from_pytorch
from relay_frontend.pytorch.seeding import seeded

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")


@torch.jit.script_if_tracing
def _sum_of_channels(x: torch.Tensor) -> torch.Tensor:
    parts = []
    for channel in range(x.size(1)):
        if channel % 2 == 0:
            parts.append(x[:, channel] * channel)
    return torch.stack(parts).sum(0)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        y = self.body(x)
        rows = y.permute(0, 2, 3, 1).reshape(y.size(0) * y.size(2), -1, 4)
        return self.head(rows) * 0.5, _sum_of_channels(y) / y.size(1)


def _saved_trace(network, x, path):
    torch.jit.trace(network, x).save(str(path))
    return torch.jit.load(path)


@pytest.mark.parametrize(
    "convert",
    [
        lambda network, x, _: torch.jit.trace(network, x),
        _saved_trace,
        lambda network, *_: torch.jit.script(network),
    ],
    ids=["trace", "file", "script"],
)
def test_torchscript_matches_at_any_batch_and_keeps_names(convert, tmp_path):
    x = torch.randn(2, 3, 6, 6)
    network = seeded(Network, x.shape)
    script = convert(network, x, tmp_path / "model.pt")
    mod, params = from_pytorch(script, [("x", x.shape)])
    assert {"body.0.weight", "body.1.running_var", "head.bias"} <= params.keys()
    assert {"body.0", "body.1", "head"} <= set(dict(mod["main"].attrs["layers"]).values())

    model = relay.compile(script, (x,), dynamic_shapes=({0: Dim("batch")},))
    for batch in (1, 3):
        x = torch.randn(batch, 3, 6, 6)
        torch.testing.assert_close(model(x), network(x))


def _halved(n):
    return n * 0.5 + n.size(0) // 2


def test_a_saved_trace_promotes_literals_as_python_numbers(tmp_path):
    whole = torch.tensor([1, -7, 9])
    script = _saved_trace(_halved, whole, tmp_path / "model.pt")
    torch.testing.assert_close(relay.compile(script, (whole,))(whole), whole * 0.5 + 1)


def _best_rows(x):
    sizes = torch._shape_as_tensor(x)
    count = torch.cat((torch.tensor([3]), sizes[0].unsqueeze(0))).min()
    return x.topk(count, 0).values * sizes


def test_a_size_taken_from_a_tensor_of_sizes_stays_dynamic():
    script = torch.jit.trace(_best_rows, torch.randn(5, 2))
    model = relay.compile(script, (torch.randn(5, 2),), dynamic_shapes=({0: Dim("rows")},))
    for x in (torch.randn(2, 2), torch.randn(7, 2)):
        torch.testing.assert_close(model(x), _best_rows(x))


def _with_a_changed_size(x, first):
    sizes = torch._shape_as_tensor(x)
    sizes[0] += first
    return x * sizes


def test_a_tensor_of_sizes_changes_in_place_or_is_refused():
    x = torch.randn(3, 2)
    script = torch.jit.trace(lambda x: _with_a_changed_size(x, x.size(1)), x)
    torch.testing.assert_close(relay.compile(script, (x,))(x), x * torch.tensor([5, 2]))
    script = torch.jit.trace(lambda x: _with_a_changed_size(x, x.argmax()), x)
    with pytest.raises(ValueError, match="aten::add_ on a part of a tensor of sizes"):
        from_pytorch(script, [("x", x.shape)])


def _absolute(x: torch.Tensor) -> torch.Tensor:
    return x if bool(x.sum() > 0) else -x


def test_a_branch_on_values_advises_tracing():
    with pytest.raises(ValueError, match=r"torch\.jit\.trace"):
        from_pytorch(torch.jit.script(_absolute), [("x", (3,))])


def _rearranged(x: torch.Tensor) -> torch.Tensor:
    axes = [0, 1]
    axes.sort(reverse=True)
    parts = [x, x * 2, x * 3]
    alias = parts
    parts.insert(0, parts.pop())
    del parts[1]
    parts.reverse()
    parts += [x * 4]
    table = {"a": x}
    table.update({"a": torch.cat(alias[1:] + parts[:1])})
    return table.get("a", x).permute(axes)


def _with_literals(x: torch.Tensor) -> torch.Tensor:
    scale = torch.tensor(1.0)
    scale.add_(2)
    return x * scale + torch.tensor([0.1, 0.2, 0.3], dtype=torch.float64)


@pytest.mark.parametrize("function", [_rearranged, _with_literals])
def test_scripted_code_changes_lists_and_literals_in_place(function):
    x = torch.randn(3, 3)
    torch.testing.assert_close(relay.compile(torch.jit.script(function), (x,))(x), function(x))


def _without_an_axis(x: torch.Tensor) -> torch.Tensor:
    axes = [0, 1]
    axes.remove(0)
    return x.sum(axes)


def test_an_unknown_change_to_a_list_advises_tracing():
    with pytest.raises(ValueError, match=r"aten::remove.*torch\.jit\.trace"):
        from_pytorch(torch.jit.script(_without_an_axis), [("x", (3, 3))])
