"""A converted `nn.Module`, whose operators only a TorchScript trace can follow."""

import os
import warnings
from typing import Any

import torch

_QUANTIZED_MODULES = ("torch.ao.nn.quantized.", "torch.ao.nn.intrinsic.quantized.")


def traced_if_quantized(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_eager = isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule)
    if not is_eager or not any(map(_is_converted, model.modules())):
        return model
    if kwargs:
        raise ValueError("give a model of torch.ao.quantization its examples by position")
    with warnings.catch_warnings(record=True) as caught, torch.no_grad():
        warnings.simplefilter("always")
        traced = torch.jit.trace(model, args, check_trace=False, strict=False)
    for warning in caught:
        # PyTorch's own layers read only their scales, and the shapes that they check.
        is_theirs = warning.filename.startswith(os.path.dirname(torch.__file__) + os.sep)
        if (
            "Converting a tensor" in str(warning.message)
            and not is_theirs
            and not _is_generated(warning.filename)
        ):
            raise ValueError(
                f"the quantised model turns a tensor or a size into a Python value at "
                f"{warning.filename}:{warning.lineno}, which a trace takes to be constant; "
                "if it is, pass torch.jit.trace(model, example)"
            )
    return traced


def _is_generated(filename: str) -> bool:
    """By FX, which has no control flow."""
    return filename.startswith("<eval_with_key>")


def _is_converted(module: torch.nn.Module) -> bool:
    if isinstance(module, torch.fx.GraphModule):
        return any(node.target is torch.quantize_per_tensor for node in module.graph.nodes)
    home = type(module).__module__
    # A float model has `FloatFunctional`s from there too.
    is_quantized = home.startswith(_QUANTIZED_MODULES) and "Float" not in type(module).__name__
    return is_quantized and ".reference." not in home
