"""A single `te` operator, described as plain data so that records can name it."""

import functools
import json
from collections.abc import Sequence
from typing import Any

from tvm import te, tirx
from tvm.ir import Call, StringImm, Var

from topi_ext.language.empty_reductions import bare
from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.stage import key_of, stages_of

_CHILDREN = ("condition", "a", "b", "var", "value", "body", "true_value", "false_value")


class Computation:
    """The function of `args`, as `schedules.build` takes them."""

    defaults = ()  # its key has formulas, and no options

    def __init__(self, args: Sequence[te.Tensor | Var]) -> None:
        if not isinstance(args, Sequence) or not all(isinstance(a, te.Tensor | Var) for a in args):
            raise TypeError(f"expected a list of te.Tensors, not {args!r}")
        self.args = tuple(args)
        self._stages = stages_of((arg for arg in args if isinstance(arg, te.Tensor)), bare)

    @property
    def name(self) -> str:
        """Its last reduction, or else its last stage."""
        reductions = [stage for stage in self._stages if getattr(stage.op, "reduce_axis", ())]
        return str((reductions or self._stages)[-1].op.name)

    @functools.cached_property
    def key(self) -> str:
        """JSON of its shapes and formulas, in which the user's names play no part."""
        words = _Words(self._stages)
        operands = []
        stages = []
        for stage in self._stages:
            shape = [int(n) if isinstance(n, tirx.IntImm) else words(n) for n in stage.shape]
            if isinstance(stage.op, te.PlaceholderOp):
                operands.append([dtype_of(stage), shape, words(stage)])
            else:
                stages.append([dtype_of(stage), shape, words.formula(stage)])
        return json.dumps({"operands": operands, "stages": stages}, sort_keys=True)


def formula_text(outputs: Sequence[te.Tensor]) -> str:
    """It changes with any edit of the formulas that could change their best schedule."""
    stages = stages_of(outputs, bare)
    words = _Words(stages)
    computed = (stage for stage in stages if not isinstance(stage.op, te.PlaceholderOp))
    lines = [f"{list(map(words, stage.shape))}{words.formula(stage)}" for stage in computed]
    starts = (k.dom.min for stage in stages for k in getattr(stage.op, "reduce_axis", ()))
    return "\n".join([*lines, *map(words, starts)])


class _Words:
    """Writes expressions, with tensors and variables numbered as they come."""

    def __init__(self, stages: Sequence[te.Tensor]) -> None:
        self._tensors = {key_of(stage): f"t{i}" for i, stage in enumerate(stages)}
        self._variables: dict[Var, str] = {}

    def formula(self, stage: te.Tensor) -> str:
        if isinstance(stage.op, te.ExternOp):
            return f"{self(stage)}={stage.op.name}({self._listed(stage.op.inputs)})"
        axes = self._listed([axis.var for axis in stage.op.axis])
        return f"{self(stage)}[{axes}]={self(stage.op.body[stage.value_index])}"

    def __call__(self, node: Any) -> str:
        if isinstance(node, te.Tensor):
            return self._tensors[key_of(node)]
        if isinstance(node, Var):
            return self._variables.setdefault(node, f"v{len(self._variables)}")
        if isinstance(node, tirx.IntImm | tirx.FloatImm | StringImm):
            return str(node.value)
        if is_read(node):
            return f"{self(bare(node.args[0]))}[{self._listed(node.args[1:])}]"
        if isinstance(node, Call):
            return f"{node.op.name.rpartition('.')[2]}({self._listed(node.args)})"
        if isinstance(node, tirx.Reduce):
            axes = ",".join(f"{self(axis.var)}<{self(axis.dom.extent)}" for axis in node.axis)
            parts = [*node.combiner.result, *node.source, node.condition]
            return f"reduce({axes},{self._listed(parts)})"
        name = dtype_of(node) if isinstance(node, tirx.Cast) else type(node).__name__.lower()
        return f"{name}({self._listed([getattr(node, c) for c in _CHILDREN if hasattr(node, c)])})"

    def _listed(self, nodes: Sequence[Any]) -> str:
        return ",".join(map(self, nodes))
