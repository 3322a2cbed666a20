"""Imports go one way between the layers."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TORCH = ("torch", "torchvision", "timm", "transformers")
COMPILER = (
    "tvm",
    "topi_ext",
    "relay_frontend.op",
    "relay_frontend.transform",
    "relay_frontend.pytorch",
)
FORBIDDEN = {
    "topi_ext": (*TORCH, "schedules", "relay_frontend", "tvm.relax", "tvm.target"),
    "schedules": (*TORCH, "relay_frontend", "tvm.relax"),
    "schedules/llvm": ("schedules.cuda",),
    "schedules/cuda": ("schedules.llvm",),
    "relay_frontend/op": (*TORCH, "relay_frontend.transform", "relay_frontend.pytorch"),
    "relay_frontend/transform": (*TORCH, "relay_frontend.pytorch"),
    "relay_frontend/runtime": (*TORCH, *COMPILER),
    "relay_frontend/build_module.py": (*TORCH, "relay_frontend.pytorch"),
    "relay_frontend/pytorch": ("relay_frontend.cli",),
    "relay_frontend/cli": TORCH,
}


def imported_names(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            module = [node.module] if node.module else []
            yield from (".".join([*base, *module, alias.name]) for alias in node.names)


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_imports(layer):
    files = list(ROOT.glob(layer if layer.endswith(".py") else f"{layer}/**/*.py"))
    crossing = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in files
        for name in imported_names(path)
        if any(f"{name}.".startswith(f"{other}.") for other in FORBIDDEN[layer])
    ]
    assert files and not crossing


def test_what_the_runtime_takes_from_the_schedules_needs_no_compiler():
    pending, shared = list((ROOT / "relay_frontend/runtime").glob("*.py")), {}
    while pending:
        for package, module, *_ in (f"{n}.".split(".") for n in imported_names(pending.pop())):
            if package == "schedules" and module not in shared:
                pending.append(ROOT / package / f"{module}.py")
                shared[module] = {name.partition(".")[0] for name in imported_names(pending[-1])}
    assert shared and not [module for module in shared if shared[module] & set(COMPILER)]
