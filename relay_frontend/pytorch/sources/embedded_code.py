"""Keeps PyTorch from running the code that a model's file may carry beside its graph.

`torch.export.load` unpickles anything, loads AOTInductor's libraries, imports the modules that a
file names, and gives its formulas to `eval`. `torch.jit.load` runs a module's `__setstate__`.
"""

import ast
import builtins
import contextlib
import json
import os
import pickle
import re
import sys
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO
from unittest import mock

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveReader

# These overrule even a caller's `weights_only=False`.
_WEIGHTS_ONLY = {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "0"}
_OLD_GRAPH = "serialized_exported_program.json"  # of torch 2.7 and before
_FILE_OPERATOR = re.compile(rb"\b(?:torch|aten)\.(save|from_file)\(")
_ARITHMETIC = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.keyword, ast.Load),
)
_NUMERIC_BUILTINS = ("abs", "bool", "float", "int", "len", "max", "min", "pow", "round")
_SIZE_FUNCTION = re.compile(
    r"math\.[a-z]\w*|torch\._?sym_\w+|.+\.(size|stride|storage_offset|item|is_integer)"
)


def load_program(file: BinaryIO) -> ExportedProgram:
    """The program in a `.pt2` file that holds only tensors and a graph."""
    for text in _descriptions(file):
        json.loads(text, object_hook=_check_object)
    file.seek(0)
    try:
        with mock.patch.dict(os.environ, _WEIGHTS_ONLY):
            return torch.export.load(file)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise _refusal(f"a pickle of {named[1] if named else 'more than tensors'}") from error


def load_script(file: BinaryIO) -> torch.jit.ScriptModule:
    """The module in a TorchScript file whose code reads and writes no other file."""
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            is_code = entry.filename.lower().endswith(".py")
            if is_code and (call := _FILE_OPERATOR.search(archive.read(entry))):
                raise _refusal(f"a call of torch.{call[1].decode()}")
    file.seek(0)
    return torch.jit.load(file, map_location="cpu")


def _refusal(what: str) -> ValueError:
    return ValueError(
        f"it holds {what}, which could run any code; if you trust the file, load it in a "
        "function of your own and name that as package.module:function"
    )


def _descriptions(file: BinaryIO) -> Iterator[bytes]:
    """The graphs and the tables of constants, by the readers that PyTorch will use for them."""
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        yield from (archive.read(entry) for entry in entries if entry.filename == _OLD_GRAPH)
    file.seek(0)
    try:
        reader = PT2ArchiveReader(file)
    except RuntimeError:  # then PyTorch too takes it for the older format
        return
    for name in reader.get_file_names():
        if name.startswith("data/aotinductor/"):
            raise _refusal("native code from AOTInductor")
        if name.startswith("models/") or re.fullmatch(r"data/constants/.*\.json", name, re.DOTALL):
            yield reader.read_bytes(name)


def _check_object(fields: dict[str, Any]) -> dict[str, Any]:
    """One object of a description. Some of its strings hold more JSON."""
    for key, value in fields.items():
        match key, value:
            case "path_name", str() if not value.startswith("tensor_"):
                raise _refusal(f"the pickled object {value!r:.60}")
            case "expr_str", str():
                _check_formula(value)
            case "guards_code", list():
                for guard in value:
                    _check_formula(guard)
            case "in_spec" | "out_spec" | "context", str():
                with contextlib.suppress(json.JSONDecodeError):  # a class may have its own notation
                    json.loads(value, object_hook=_check_object)
            case "default_factory_module" | "fqn", str() if key != "fqn" or "__enum__" in fields:
                if (module := value.partition(":")[0]) not in sys.modules:
                    raise _refusal(f"an import of {module!r:.60}")
    return fields


def _check_formula(text: str) -> None:
    if not _is_formula(ast.parse(text.strip(), mode="eval")):
        raise _refusal(f"{text!r:.80} in place of a formula of sizes")


def _is_formula(node: ast.AST) -> bool:
    """Whether it only computes with sizes, as SymPy prints them or as a guard reads them."""
    parts = list(ast.iter_child_nodes(node))
    match node:
        case ast.Constant(value):
            return not isinstance(value, str | bytes)  # which SymPy would evaluate in turn
        case ast.Name(name):
            return _is_mathematical(name)
        case ast.Attribute(_, name) if name.startswith("_") and not name.startswith("_sym_"):
            return False
        case ast.Subscript(inputs, ast.Constant(str(key))):
            return _is_formula(inputs) and not set(key) & set("\"'\\")
        case ast.Call(ast.Name("Symbol" | "Dummy" | "Float"), [ast.Constant(str())], keywords):
            parts = list(keywords)
        case ast.Call(function) if not isinstance(function, ast.Name):
            if not _SIZE_FUNCTION.fullmatch(ast.unparse(function)):
                return False
        case ast.Call() | ast.Attribute() | ast.Subscript():
            pass
        case _ if not isinstance(node, _ARITHMETIC):
            return False
    return all(map(_is_formula, parts))


def _is_mathematical(name: str) -> bool:
    if hasattr(builtins, name):
        return name in _NUMERIC_BUILTINS
    # A name that SymPy lacks is one of PyTorch's functions of sizes, or a symbol.
    meaning = getattr(sympy, name, sympy.Basic)
    kind = meaning if isinstance(meaning, type) else type(meaning)
    return not name.startswith("_") and issubclass(kind, sympy.Basic)
