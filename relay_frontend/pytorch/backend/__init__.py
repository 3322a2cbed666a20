"""`torch.compile(module, backend="topi_ext")`: each of AOTAutograd's graphs as a compiled model."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from relay_frontend.pytorch.backend.aliasing import refuse_unguarded_copies
from relay_frontend.pytorch.backend.formulas import DECOMPOSITIONS
from relay_frontend.pytorch.backend.options import BackendOptions
from relay_frontend.pytorch.backend.restating import save_draws
from relay_frontend.pytorch.backend.stage import Stage
from relay_frontend.pytorch.internals import TracingContext, aot_autograd, default_partition
from relay_frontend.pytorch.nodes import operator_name
from relay_frontend.pytorch.own.routes import with_own_gradients

_PRODUCTS = {"aten.convolution", "aten.addmm", "aten.mm"}


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The entry point. `options` are some of `relay.compile`'s keywords."""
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

    def for_forward(graph: GraphModule, _: Any) -> Stage:
        if returned and checked.build.precision.is_narrow:
            raise ValueError(
                "a narrow precision is for inference, but this call needs gradients; "
                "call it under torch.no_grad(), or leave the option out"
            )
        weights.update(_weights_of(graph))
        return Stage(graph, weights, checked, "forward" if returned else "inference", *returned)

    backend = aot_autograd(
        fw_compiler=for_forward,
        bw_compiler=lambda graph, _: Stage(graph, weights, checked, "backward"),
        partition_fn=partition,
        decompositions=DECOMPOSITIONS,
    )
    # Attention's fused operator has no gradient but PyTorch's own kernel.
    with sdpa_kernel(SDPBackend.MATH) if torch.is_grad_enabled() else contextlib.nullcontext():
        return backend(graph, example_inputs)


def _weights_of(graph: GraphModule) -> list[str]:
    """The parameters and buffers that it only reads, if it has a product to pack them for."""
    if _PRODUCTS.isdisjoint(operator_name(node.target) for node in graph.graph.nodes):
        return []
    state = TracingContext.get().fw_metadata
    inputs = graph.graph.find_nodes(op="placeholder")
    unchanged = (i for i in state.static_input_indices if not state.input_info[i].mutates_data)
    return [inputs[i].name for i in unchanged]
