"""The `options` of `torch.compile`: some keywords of `relay.compile`, and `fallback`."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule

from relay_frontend.pytorch.importer.graph_converter import CustomConverters
from schedules.planning.options import BuildOptions

# The tensors' device decides the target, and one graph's dump would replace another's.
_BUILD_KEYWORDS = inspect.signature(BuildOptions.of).parameters.keys() - {"target", "dump_ir"}
_KEYWORDS = sorted({"custom_convert_map", "fallback", *_BUILD_KEYWORDS})


@dataclass(frozen=True)
class BackendOptions:
    build: BuildOptions  # for the CPU, until a graph's tensors turn out to be on a GPU
    converters: CustomConverters | None
    falls_back: bool  # to PyTorch, for an operator that we cannot compile

    @classmethod
    def of(cls, options: Mapping[str, Any], mode: str | None) -> "BackendOptions":
        known = ", ".join(_KEYWORDS)
        if mode is not None:
            raise ValueError(f"mode={mode!r} is for Inductor; this backend's options are {known}")
        if unknown := sorted(options.keys() - _KEYWORDS):
            raise ValueError(f"unknown option {unknown[0]!r}; there are {known}")
        if isinstance(options.get("calibration"), Iterator):
            raise TypeError("torch.compile reads calibration at each compile, so give it as a list")
        falls_back = options.get("fallback", True)
        if not isinstance(falls_back, bool):
            raise TypeError(f"the option fallback is True or False, not {falls_back!r}")
        keywords = {name: options[name] for name in options.keys() & _BUILD_KEYWORDS}
        return cls(BuildOptions.of(**keywords), options.get("custom_convert_map"), falls_back)

    @property
    def needs_whole_model(self) -> bool:
        """A piece has neither the model's arguments nor all of its layers."""
        request = self.build.precision
        return request.calibration is not None or bool(request.ceilings.keys() - {""})

    def require_whole_model(self, graph: GraphModule) -> None:
        is_piece = getattr(getattr(graph, "compile_subgraph_reason", None), "graph_break", False)
        if is_piece and self.needs_whole_model:
            raise ValueError(
                "calibration, and a precision for each layer, need the whole model as one graph; "
                "fullgraph=True shows where it breaks"
            )
