import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from relay_frontend.cli import main


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x)


class Attention(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

    def output_shape_for(self, shape):
        return shape


def small():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sequential(nn.Flatten(), nn.Linear(16, 2)))


def oddly_named():
    model = nn.Sequential()
    model.add_module("{犬} %s\x1b[2J\n", nn.ReLU())
    model.add_module("head", nn.Sequential(Attention(), Spectrum()))
    return model


def branching():
    return nn.Sequential(Branching())


class Halves(nn.Module):
    def forward(self, x):
        return x.chunk(2, 2) + x.chunk(2, 3)


def many_outputs():
    return nn.Sequential(nn.ReLU(), Halves())


def summary(capsys, model, shapes="x:[1,3,4,4]"):
    assert main(["summary", model, "--input-shapes", shapes]) == 0
    return [re.split(r"\s{2,}", line) for line in capsys.readouterr().out.splitlines()]


def test_a_layer_with_many_outputs_keeps_one_line_and_widens_no_other(capsys):
    assert main(["summary", f"{__name__}:many_outputs", "--input-shapes", "x:[1,3,4,4]"]) == 0
    heading, relu, halves, blank, *_ = capsys.readouterr().out.splitlines()
    assert halves.startswith("((1, 3, 2, 4), (1, 3, 2, 4), (1, 3, 4, 2), (1, 3, 4, 2))  ")
    assert (heading.index("parameters"), relu.index("ReLU"), blank) == (
        32,
        heading.index("type"),
        "",
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", ["function", "exported", "traced"])
def test_each_layer_and_the_totals(capsys, tmp_path, form):
    path, args = tmp_path / "model.pt2", (torch.ones(1, 3, 4, 4),)
    if form == "exported":
        torch.export.save(torch.export.export(small(), args), path)
    elif form == "traced":
        torch.jit.trace(small(), args).save(path)
    assert summary(capsys, str(path) if path.exists() else f"{__name__}:small")[1:] == [
        ["(1, 4, 2, 2)", "112", "864", "yes", "Conv2d", "0"],
        ["(1, 2)", "34", "64", "yes", "Sequential", "1"],
        ["(1, 16)", "0", "0", "yes", "Flatten", "1.0"],
        ["(1, 2)", "34", "64", "yes", "Linear", "1.1"],
        [""],
        ["input", "(1, 3, 4, 4)"],
        ["output", "(1, 2)"],
        ["parameters", "146"],
        ["FLOPs", "928"],
        ["compiles", "yes"],
    ]


def test_what_cannot_be_compiled_is_marked(capsys):
    lines = summary(capsys, f"{__name__}:oddly_named")
    assert lines[1][3:] == ["yes", "ReLU", r"'{犬} %s\x1b[2J\n'"]
    assert lines[3][2] == str(2 * 2 * 3 * 4**3)
    assert (lines[2][3], lines[4][3]) == ("no", "no")
    assert "aten.linalg_svdvals" in lines[-1][1]


def test_a_rule_stands_in_for_a_layer_that_needs_data(capsys):
    lines = summary(capsys, f"{__name__}:branching")
    assert lines[1] == ["(1, 3, 4, 4)", "0", "0", "?", "Branching", "0"]
    assert lines[-1][1].startswith("no: cannot capture the model")


def test_a_mismatch_is_one_line(capsys):
    assert main(["summary", f"{__name__}:small", "--input-shapes", "x:[1,3,5,4]"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "1.1 (Linear) cannot take (1, 24), in linear of (1, 24) and (2, 16)" in line
