"""An ONNX model, from a file or from memory, with all its weights."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

OLDEST_OPSET = 7  # before it, operators broadcast only when told to
NEWEST_OPSET = 29  # a later one may change what an operator means

ModelLike: TypeAlias = onnx.ModelProto | str | os.PathLike[str]


def read_model(model: ModelLike) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        _check(model, "the model")
        for tensor in _external(model):
            raise ValueError(
                f"the weight {tensor.name!r} is in another file, which was not loaded; "
                "pass the model's path"
            )
        return model
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"expected an ONNX model or its path, not a {type(model).__name__}")
    path = os.fspath(model)
    try:
        loaded = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError(f"{path} is damaged, or is not an ONNX file") from None
    _check(loaded, path)
    for tensor in _external(loaded):
        _load_weight(tensor, path)
    return loaded


def weight_files(path: str | os.PathLike[str]) -> set[str]:
    """Those that the model at `path` names, if it can be read."""
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except (DecodeError, OSError):
        return set()
    return {os.path.join(os.path.dirname(path), _location(x)) for x in _external(model)}


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    """The standard's own has two spellings."""
    return "" if proto.domain == "ai.onnx" else proto.domain


def graphs_in(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _check(model: onnx.ModelProto, name: str) -> None:
    # A file that was cut between two fields still parses. The opsets follow the graph.
    if not model.graph.output or not model.opset_import:
        lack = "names no opset" if model.graph.output else "has no graph with outputs"
        raise ValueError(f"{name} is damaged, or is not an ONNX model: it {lack}")


def _load_weight(tensor: onnx.TensorProto, path: str) -> None:
    folder = os.path.dirname(os.path.abspath(path))
    location = _location(tensor)
    where = f"{path} keeps the weight {tensor.name!r} in {location!r}"
    if "\0" in location or not Path(folder, location).resolve().is_relative_to(
        Path(folder).resolve()
    ):
        raise ValueError(f"{where}, which leads out of its folder")
    if not os.path.lexists(os.path.join(folder, location)):
        raise ValueError(f"{where}, which is missing")
    try:
        onnx.external_data_helper.load_external_data_for_tensor(tensor, folder)
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise ValueError(f"{where}, which cannot be read: {error}") from None


def _location(tensor: onnx.TensorProto) -> str:
    return str({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))


def _external(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    nodes = (node for function in model.functions for node in function.node)
    tensors = [*_tensors_of(model.graph), *_tensors_in(nodes)]
    return list(filter(onnx.external_data_helper.uses_external_data, tensors))


def _tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _tensors_in(graph.node)


def _tensors_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in graphs_in(node):
            yield from _tensors_of(graph)
