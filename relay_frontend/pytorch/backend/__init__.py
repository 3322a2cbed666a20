"""`torch.compile(module, backend="topi_ext")`: each of AOTAutograd's graphs as a compiled model."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from relay_frontend.pytorch.backend.aliasing import refuse_unguarded_copies
from relay_frontend.pytorch.backend.fallback import Lenient, forget_reports
from relay_frontend.pytorch.backend.formulas import DECOMPOSITIONS
from relay_frontend.pytorch.backend.layouts import viewed_by
from relay_frontend.pytorch.backend.options import BackendOptions
from relay_frontend.pytorch.backend.restating import save_draws
from relay_frontend.pytorch.internals import TracingContext, aot_autograd, default_partition
from relay_frontend.pytorch.own.routes import with_own_gradients


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The entry point. `options` are some of `relay.compile`'s keywords, and `fallback`."""
    checked = BackendOptions.of(options or {}, mode)
    checked.require_whole_model(graph)
    refuse_unguarded_copies(graph.graph)
    with_own_gradients(graph)
    weights: set[str] = set()  # of both graphs, by their placeholders' names
    returned: list[int] = []  # how many outputs of the forward graph are not just saved

    def partition(joint: GraphModule, *args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
        returned.append(num_fwd_outputs)
        save_draws(joint.graph)
        for node in joint.graph.nodes:  # torch 2.9 takes a node without this key for a tuple
            if isinstance(node.meta.get("val"), torch.Tensor):
                node.meta.setdefault("tensor_meta", None)
        return default_partition(joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs)

    def for_forward(graph: GraphModule, _: Any) -> Lenient:
        if returned and checked.build.precision.is_narrow:
            raise ValueError(
                "a narrow precision is for inference, but this call needs gradients; "
                "call it under torch.no_grad(), or leave the option out"
            )
        weights.update(_weights_of(graph))
        if not returned:
            return Lenient(graph, weights, checked, "inference")
        return Lenient(graph, weights, checked, "forward", _only_saved(graph, *returned))

    backend = aot_autograd(
        fw_compiler=for_forward,
        bw_compiler=lambda graph, _: Lenient(graph, weights, checked, "backward"),
        partition_fn=partition,
        decompositions=DECOMPOSITIONS,
    )
    # Attention's fused operator has no gradient but PyTorch's own kernel.
    with sdpa_kernel(SDPBackend.MATH) if torch.is_grad_enabled() else contextlib.nullcontext():
        return backend(graph, example_inputs)


compile_graph.reset = forget_reports  # type: ignore[attr-defined]  # `torch.compiler.reset` calls it


def _only_saved(graph: GraphModule, returned: int) -> set[str]:
    """The outputs that the user never sees, and what they are views of."""
    outputs = graph.graph.output_node().args[0]
    saved = {*outputs[returned:], *map(viewed_by, outputs[returned:])}
    return {node.name for node in saved if node not in outputs[:returned]}


def _weights_of(graph: GraphModule) -> list[str]:
    """The parameters and buffers that it only reads."""
    state = TracingContext.get().fw_metadata
    inputs = graph.graph.find_nodes(op="placeholder")
    unchanged = (i for i in state.static_input_indices if not state.input_info[i].mutates_data)
    return [inputs[i].name for i in unchanged]
