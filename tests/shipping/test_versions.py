"""Declared versions are tested versions."""

import ast
import re
import runpy
import warnings
from pathlib import Path

import pytest
import torch

from relay_frontend import pytorch
from relay_frontend.pytorch import internals
from tests.shipping.oldest import requirements
from tests.test_layers import imported_names

PACKAGE = Path(pytorch.__file__).parent


def test_each_dependency_declares_a_minimum():
    assert [r for r in requirements() if not re.fullmatch(r"[\w-]+[>=]=[\w.]+", r)] == []


@pytest.mark.parametrize(
    ("version", "count"), [("2.9.0", 0), ("2.14.7+cpu", 0), ("2.15.0.dev1", 1), ("3.0.0", 1)]
)
def test_a_newer_torch_gets_one_warning(monkeypatch, version, count):
    monkeypatch.setattr(torch, "__version__", version)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runpy.run_path(pytorch.__file__)
    assert [version in str(warning.message) for warning in caught] == [True] * count


def test_this_torch_has_each_private_name():
    assert all(hasattr(internals, name) for name in internals._ORIGINS)


def _private_names(path):
    """Those imported from torch, and attributes that torch's classes have and ours do not."""
    for name in imported_names(path):
        if re.match(r"torch\b.*\.(_[^_]|experimental)", name):
            yield name
    nodes = list(ast.walk(ast.parse(path.read_text())))
    for node in nodes:
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            text = ast.unparse(node)
            is_operator = re.search(r"\baten\._\w+$", text)  # graphs hold them; users see them
            theirs = _OF_A_MODULE if text == f"self.{node.attr}" else _OF_THEIR_CLASSES
            is_theirs = text.startswith(("torch.", "nn.")) or node.attr in theirs
            if is_theirs and not is_operator:
                yield text


_OF_A_MODULE = set(dir(torch.nn.Module()))
_OF_THEIR_CLASSES = {
    name
    for instance in (
        torch.nn.Module(),
        torch.empty(0),
        torch.ops.aten.relu.default,
        torch.export.export(torch.nn.ReLU(), (torch.ones(1),)),
        torch.fx.Graph(),
    )
    for name in dir(instance)
}


def test_private_names_of_torch_stand_in_one_file():
    files = set(PACKAGE.parent.rglob("*.py")) - {Path(internals.__file__)}
    users = [path for path in files if re.search(r"\btorch\b|internals", path.read_text())]
    assert users and [(path.name, name) for path in users for name in _private_names(path)] == []
