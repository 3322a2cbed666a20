"""Running a graph's calls, branches and loops.

The module tree is mirrored, which keeps the names of layers and weights.
"""

import inspect
from typing import Any

import torch

from relay_frontend.pytorch.capture.torchscript.detectors import Pooler, function_name, stand_in_for
from relay_frontend.pytorch.capture.torchscript.known import Known, as_tensors
from relay_frontend.pytorch.capture.torchscript.operators import evaluate
from relay_frontend.pytorch.capture.torchscript.quantized.operators import (
    evaluate_quantized,
    is_quantized,
)
from relay_frontend.pytorch.capture.torchscript.quantized.tensors import Quantized
from relay_frontend.pytorch.capture.torchscript.quantized.weights import Packed, is_packed
from relay_frontend.pytorch.internals import (
    BufferDict,
    Graph,
    GuardOnDataDependentSymNode,
    ModuleDict,
    ParameterDict,
    Value,
    buffers_of,
    children_of,
    jit_pass_inline,
    script_attributes,
    script_method,
    script_object,
    tree_leaves,
)

Script = torch.jit.ScriptModule | torch.jit.ScriptFunction

_TO_NUMBERS = ("aten::Float", "aten::Int", "aten::FloatImplicit", "aten::IntImplicit", "aten::item")


def replay(script: Any, float_weights: bool = False) -> torch.nn.Module:
    """A module that computes what `script` does, and shares its weights.

    With `float_weights`, it holds a quantised layer's weight as floats, and rounds them itself.
    """
    is_module = isinstance(script, torch.jit.ScriptModule)
    root = _Mirror(script_object(script), float_weights) if is_module else torch.nn.Module()
    method = script_method(script_object(script), "forward") if is_module else script
    signature = inspect.Signature([_parameter(a) for a in method.schema.arguments[is_module:]])

    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        (result,) = _run(method.graph, [*[root] * is_module, *bound.args], method.name)
        if any(isinstance(leaf, Quantized) for leaf in tree_leaves(result)):
            raise ValueError(
                "the model returns a quantised tensor: end it with a DeQuantStub or dequantize()"
            )
        return as_tensors(result)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    root.forward = forward  # type: ignore[method-assign]
    return root


def _parameter(argument: Any) -> inspect.Parameter:
    default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
    name = argument.name.replace(".", "_")
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)


class _Mirror(torch.nn.Module):
    def __init__(self, script: Any, float_weights: bool, path: str = "") -> None:
        super().__init__()
        self._script = lambda: script  # hidden, so that export does not look inside it
        for table in (ParameterDict, BufferDict):
            for name, tensor in table(script).items():
                buffers_of(self)[name] = None if tensor is None else tensor.detach()
        for name, child in ModuleDict(script).items():
            children_of(self)[name] = _Mirror(child, float_weights, f"{path}.{name}".lstrip("."))
        self._path = path
        packs = {
            name: Packed.of(value, float_weights)
            for name in script_attributes(script)
            if is_packed(value := script.getattr(name))
        }
        self._packs = lambda: packs
        for name, packed in packs.items():
            buffers_of(self).update({_part(name, key): x for key, x in packed.tensors.items()})

    def _attribute(self, name: str) -> Any:
        if packed := self._packs().get(name):
            return packed.holding(
                {key: buffers_of(self)[_part(name, key)] for key in packed.tensors}
            )
        mirrored = buffers_of(self) | children_of(self)
        return mirrored[name] if name in mirrored else self._script().getattr(name)

    def forward(self, method: str, *args: Any) -> Any:
        return _call_method(self, method, args)


def _part(attribute: str, key: str) -> str:
    """The buffer for a part of packed weights. A layer's own gets the float layer's name."""
    return key if attribute == "_packed_params" else f"{attribute}_{key}"


def _is_scale(value: Value) -> bool:
    """Or a zero point, which FX keeps in a buffer."""
    uses = value.uses()
    return bool(uses) and all(
        (use.user.kind() == "aten::quantize_per_tensor" and use.offset > 0)
        or (use.user.kind() in _TO_NUMBERS and _feeds_quantized(use.user.output()))
        for use in uses
    )


def _feeds_quantized(value: Value) -> bool:
    return all(
        use.user.kind().startswith(("quantized::", "aten::quantize")) for use in value.uses()
    )


def _call_method(module: _Mirror, method: str, args: Any) -> Any:
    graph = script_method(module._script(), method).graph
    if pooler := Pooler.of(graph):
        return pooler(*_Frame(method).compute(pooler.sources, graph, [module, *args]))
    (result,) = _run(graph, [module, *args], method)
    return result


def _call_function(call: Any, args: list[Any]) -> list[Any]:
    body = _body_of_call(call)
    if stand_in := stand_in_for(call, body):
        return [stand_in(*args)]
    return _run(body, args, function_name(call))


def _run(graph: Graph, arguments: list[Any], name: str) -> list[Any]:
    return _Frame(name).run(graph, arguments)


class _Frame:
    def __init__(self, name: str) -> None:
        self._name = name
        self._layer = ""
        self._values: dict[int, Any] = {}

    def run(self, block: Any, arguments: list[Any]) -> list[Any]:
        """The outputs of a graph, or of a block of one."""
        if arguments and isinstance(arguments[0], _Mirror):
            self._layer = arguments[0]._path
        self._bind(block.inputs(), arguments)
        for node in block.nodes():
            self._execute(node)
        return self._read(block.outputs())

    def compute(self, wanted: list[Value], graph: Graph, arguments: list[Any]) -> list[Any]:
        """Run `graph` only until it has the `wanted` values."""
        self._bind(graph.inputs(), arguments)
        nodes = iter(graph.nodes())
        while any(value.unique() not in self._values for value in wanted):
            self._execute(next(nodes))
        return self._read(wanted)

    def _execute(self, node: Any) -> None:
        try:
            self._bind(node.outputs(), self._step(node, self._read(node.inputs())))
        except GuardOnDataDependentSymNode as error:
            raise ValueError(
                f"TorchScript's {node.kind()} in {self._name} depends on a tensor's values, and "
                "only shapes are known when compiling; compile the nn.Module itself, or its "
                "unfrozen torch.jit.trace"
            ) from error

    def _bind(self, names: Any, values: Any) -> None:
        self._values.update(zip((name.unique() for name in names), values))

    def _read(self, names: Any) -> list[Any]:
        return [self._values[name.unique()] for name in names]

    def _step(self, node: Any, args: list[Any]) -> Any:
        """One value for each of `node`'s outputs."""
        match node.kind():
            case "prim::If":
                return self.run(list(node.blocks())[0 if args[0] else 1], [])
            case "prim::Loop":
                (body,) = node.blocks()
                count, goes_on, *carried = args
                index = 0
                while goes_on and index < count:
                    goes_on, *carried = self.run(body, [index, *carried])
                    index += 1
                return carried
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return args[0]
            case "prim::CallFunction":
                return _call_function(node, args[1:])
            case "prim::GetAttr":
                module = args[0]
                name = node.s("name")
                if name in buffers_of(module) and _is_scale(node.output()):
                    scale = module._script().getattr(name)
                    return [Known(scale, scale.dtype)]
                return [module._attribute(name)]
            case "prim::CallMethod":
                module = args[0]
                method = node.s("name")
                # Export learns of a layer from its being called; `self.helper()` is no new layer.
                if node.inputsAt(0).node().kind() == "prim::Param":
                    return [_call_method(module, method, args[1:])]
                return [module(method, *args[1:])]
        if is_quantized(node, args):
            result = evaluate_quantized(node, args, self._layer)
        else:
            result = evaluate(node, args)
        return result if node.outputsSize() > 1 else [result]


def _body_of_call(call: Any) -> Graph:
    """The function that `call` names. Python cannot look it up, but TorchScript can inline it."""
    graph: Any = Graph()
    function, *arguments = call.inputs()
    constant = graph.appendNode(graph.createClone(function.node(), lambda value: value)).output()
    inputs = [graph.addInput().setType(value.type()) for value in arguments]
    clone = graph.appendNode(graph.create("prim::CallFunction", [constant, *inputs], 1))
    graph.registerOutput(clone.output().setType(call.output().type()))
    jit_pass_inline(graph)
    return graph
