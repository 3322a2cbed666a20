"""Relay's names for operators, by which `ops=` picks tuning tasks."""

import difflib
from dataclasses import dataclass

from relay_frontend.op.registry import relax_names
from schedules.planning.workload import Step, Workload
from schedules.records.spelling import OWN_PREFIX
from topi_ext.scalars.functions import FUNCTIONS

_NARROW = ("narrow_product", "int16_product", "integer_winograd")
_CONVOLUTIONS = ("conv2d", "convolution", *_NARROW)
_AXES = (1, 2, 3)

# Our operators or elementwise functions, and how many axes their window has, if that matters.
_OPERATORS: dict[str, tuple[tuple[str, ...], int | None]] = {
    **{f"nn.conv{n}d": (_CONVOLUTIONS, n) for n in _AXES},
    **{f"nn.conv{n}d_transpose": (("conv_transpose",), n) for n in _AXES},
    **{
        f"nn.{kind}{pool}{n}d": ((f"{ours}{pool}",), None)
        for kind, ours in (("", ""), ("adaptive_", "adaptive_"), ("global_", "adaptive_"))
        for pool in ("max_pool", "avg_pool")
        for n in _AXES
    },
    **dict.fromkeys(("nn.dense", "nn.matmul", "qnn.dense"), (("linear", *_NARROW), 0)),
    **dict.fromkeys(("nn.softmax", "nn.log_softmax"), (("softmax",), None)),
    **dict.fromkeys(("nn.group_norm", "nn.instance_norm"), (("group_norm",), None)),
    "qnn.conv2d": (_CONVOLUTIONS, 2),
    "nn.batch_matmul": (("matmul", "attention"), None),
    "nn.deformable_conv2d": (("deform_conv2d",), None),
    "nn.im2col": (("im2col",), None),
    "nn.layer_norm": (("layer_norm",), None),
    "nn.pad": (("pad", "extend"), None),
    "nn.relu": (("relu",), None),
    "image.resize2d": (("resize",), None),
    "image.grid_sample": (("grid_sample",), None),
    "vision.non_max_suppression": (("nms", "batched_nms"), None),
    "vision.roi_align": (("roi_align", "multi_scale_roi_align"), None),
    "vision.roi_pool": (("roi_pool",), None),
    "concatenate": (("concat",), None),
    "divide": (("div",), None),
    "multiply": (("mul",), None),
    "subtract": (("sub",), None),
    "transpose": (("permute",), None),
    **{name: ((name,), None) for name in (*FUNCTIONS, "sum", "mean", "max", "min", "prod")},
}


@dataclass(frozen=True)
class NamedOperator:
    name: str
    operators: tuple[str, ...]
    window_axes: int | None

    def is_in(self, workload: Workload) -> bool:
        return any(self._is(step, workload) for step in workload.steps)

    def _is(self, step: Step, workload: Workload) -> bool:
        if step.options.get("function", step.operator) not in self.operators:
            return False
        return self.window_axes in (None, _window_axes(step, workload))


def get(op_name: str) -> NamedOperator:
    """An operator by Relay's name, such as "nn.conv2d", or by that given to `register_op`."""
    if any(name.endswith(f".{OWN_PREFIX}{op_name}") for name in relax_names()):
        ours, axes = _OPERATORS.get(op_name, ((), None))
        return NamedOperator(op_name, (*ours, OWN_PREFIX + op_name), axes)
    if op_name not in _OPERATORS:
        close = difflib.get_close_matches(str(op_name), _OPERATORS, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"there is no operator {op_name!r} to tune{hint}")
    return NamedOperator(op_name, *_OPERATORS[op_name])


def _window_axes(step: Step, workload: Workload) -> int | None:
    """Those of a product's weight, but for its inputs and outputs."""
    if step.operator in ("linear", "conv2d"):
        return 0 if step.operator == "linear" else 2
    operands = workload.operands
    if len(step.inputs) > 1 and step.inputs[1] < len(operands):
        return len(operands[step.inputs[1]].shape) - 2
    stride = step.options.get("stride")
    return len(stride) if isinstance(stride, tuple) else None
