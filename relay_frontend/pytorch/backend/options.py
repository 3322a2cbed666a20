"""The `options` of `torch.compile`, which are those keywords of `relay.compile` that apply."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from relay_frontend.pytorch.importer.graph_converter import CustomConverters
from schedules.planning.options import BuildOptions

# The tensors' device decides the target, and one graph's dump would replace another's.
_BUILD_KEYWORDS = inspect.signature(BuildOptions.of).parameters.keys() - {"target", "dump_ir"}
_KEYWORDS = sorted({"custom_convert_map", *_BUILD_KEYWORDS})


@dataclass(frozen=True)
class BackendOptions:
    build: BuildOptions  # for the CPU, until a graph's tensors turn out to be on a GPU
    converters: CustomConverters | None

    @classmethod
    def of(cls, options: Mapping[str, Any], mode: str | None) -> "BackendOptions":
        known = ", ".join(_KEYWORDS)
        if mode is not None:
            raise ValueError(f"mode={mode!r} is for Inductor; this backend's options are {known}")
        if unknown := sorted(options.keys() - _KEYWORDS):
            raise ValueError(f"unknown option {unknown[0]!r}; there are {known}")
        _refuse_what_needs_a_whole_model(options)
        keywords = {name: options[name] for name in options.keys() & _BUILD_KEYWORDS}
        return cls(BuildOptions.of(**keywords), options.get("custom_convert_map"))


def _refuse_what_needs_a_whole_model(options: Mapping[str, Any]) -> None:
    """The backend sees only pieces of a model, with neither its arguments nor its layers' names."""
    precision = options.get("precision")
    refused = {
        'precision="int8"': precision == "int8",
        "a precision for each layer": isinstance(precision, Mapping),
        "calibration": options.get("calibration") is not None,
    }
    for what, is_given in refused.items():
        if is_given:
            raise ValueError(
                f"{what} needs the whole model, which torch.compile does not show its backend; "
                "use relay.compile"
            )
