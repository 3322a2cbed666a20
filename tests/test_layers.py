"""Imports go one way between the layers."""

import ast
import functools
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("topi_ext", "schedules", "relay_frontend")
MOST_FILES = 16  # in one folder; aim for a dozen

# Each folder's layers, from the bottom. Those in one string never import each other.
LAYERS = {
    "": PACKAGES,
    "topi_ext": ["language", "scalars", "tensor", "nn", "detection narrow", "gradients"],
    "schedules": [
        "host",
        "targets",
        "kernel",
        "patterns records",
        "instructions restating",
        "llvm cuda",
        "backends",
        "codegen",
        "planning",
        "building",
        "tuning",
    ],
    "relay_frontend": [
        "errors extras layer_table left_out vision",
        "auto_scheduler quantize testing",
        "runtime op",
        "graph importing own_operators",
        "expr",
        "executors image",
        "graph_executor nn",
        "precision",
        "transform",
        "emit",
        "accuracy",
        "build_module",
        "autotvm frames onnx pytorch vm",
        "api frontend registration",
        "cli",
    ],
    "relay_frontend/pytorch": [
        "internals dtypes devices",
        "nodes seeding",
        "own",
        "capture",
        "importer shapes sources",
        "api summary",
        "verify functional backend",
        "subject",
        "demo",
    ],
}

TORCH = ("torch", "torchvision", "timm", "transformers")
COMPILER = ("tvm", "topi_ext", "relay_frontend.op")
# Libraries and layers that a folder must do without, even by way of our own modules.
DOES_WITHOUT = {
    "topi_ext": (*TORCH, "tvm.relax", "tvm.target"),
    "schedules": (*TORCH, "tvm.relax"),
    "schedules/host": COMPILER,
    "relay_frontend/vision": (*TORCH, *COMPILER),
    "relay_frontend/runtime": (*TORCH, *COMPILER),
    "relay_frontend/importing": TORCH,
    "relay_frontend/nn": TORCH,
    "relay_frontend/autotvm": TORCH,
    "relay_frontend/onnx": TORCH,
    "relay_frontend/build_module.py": TORCH,
}


@functools.cache
def imported_names(path):
    """Every import, those inside functions too, but for those that only a type checker runs."""
    package, names, pending = path.relative_to(ROOT).parts[:-1], [], [ast.parse(path.read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            module = [node.module] if node.module else []
            names += [".".join([*base, *module, alias.name]) for alias in node.names]
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)
    return names


def files_in(folder):
    if folder.endswith(".py"):
        return [ROOT / folder]
    return [
        path for top in ([folder] if folder else PACKAGES) for path in (ROOT / top).rglob("*.py")
    ]


def file_of(name):
    """The file that holds one of our modules, or a name in it."""
    path = ROOT.joinpath(*name.split("."))
    places = (p for at in (path, path.parent) for p in (at.with_suffix(".py"), at / "__init__.py"))
    return next(filter(Path.exists, places), None)


def ours_imported_by(path):
    names = [name for name in imported_names(path) if name.partition(".")[0] in PACKAGES]
    return list(filter(None, map(file_of, names)))


def imports_within(folder):
    """Each import between two entries of a folder: both entries, and the file that makes it."""
    top = ROOT / folder

    def entry(path):
        return path.relative_to(top).parts[0].removesuffix(".py")

    return [
        (entry(path), entry(other), path.relative_to(ROOT))
        for path in files_in(folder)
        for other in ours_imported_by(path)
        if other.is_relative_to(top) and len({entry(path), entry(other), "__init__"}) == 3
    ]


FOLDERS = sorted({str(path.parent.relative_to(ROOT)) for path in files_in("")})


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_go_down(folder):
    height = {name: i for i, names in enumerate(LAYERS[folder]) for name in names.split()}
    entries = {path.relative_to(ROOT / folder).parts[0] for path in files_in(folder)}
    assert {name.removesuffix(".py") for name in entries} - {"__init__"} == set(height)
    imports = imports_within(folder)
    assert imports and [f"{path}: {b}" for a, b, path in imports if height[a] <= height[b]] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_folder_is_crowded_or_imports_in_a_circle(folder):
    assert len(list((ROOT / folder).glob("*.py"))) <= MOST_FILES
    order = graphlib.TopologicalSorter()
    for importer, imported, _ in imports_within(folder):
        order.add(importer, imported)
    order.prepare()  # raises, naming the circle


@pytest.mark.parametrize("folder", DOES_WITHOUT)
def test_a_layer_does_without(folder):
    pending, reached = files_in(folder), set()
    while pending:
        reached.add(path := pending.pop())
        pending += set(ours_imported_by(path)) - reached
    crossing = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in reached
        for name in imported_names(path)
        if any(f"{name}.".startswith(f"{other}.") for other in DOES_WITHOUT[folder])
    ]
    assert reached and crossing == []


def test_the_command_imports_torch_only_through_the_frontend():
    names = {name for path in files_in("relay_frontend/cli") for name in imported_names(path)}
    assert names and not {name.partition(".")[0] for name in names} & set(TORCH)
