"""From nested calls to a Relax function, which binds each call to a variable."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from relay_frontend.expr.analysis import free_vars
from relay_frontend.expr.broadcasting import restated
from relay_frontend.expr.operands import typed
from relay_frontend.expr.tree import operands_of, post_order, set_type, unwrapped
from relay_frontend.graph.size_text import size_text
from relay_frontend.importing.tensors import dtype_of, shape_of
from relay_frontend.op.registry import operator_of, options_of
from relay_frontend.runtime import structure
from relay_frontend.runtime.signature import Signature, TensorInfo


class Function(relax.Function):
    """`tvm.IRModule.from_expr` makes it a module's `main`."""

    def __init__(
        self,
        params: Sequence[relax.Var],
        body: relax.Expr,
        ret_type: tvm.ir.Type | None = None,
        type_params: Sequence[Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type_params:
            raise NotImplementedError("Function: type_params is not offered")
        if isinstance(body, list | tuple):
            raise TypeError("Function: give several results as relay.Tuple([...])")
        _check_parameters(params, typed(body, "Function"))
        if ret_type is not None and not tvm_ffi.structural_equal(ret_type, body.ty):
            raise TypeError(f"Function: ret_type is {ret_type}, but the body gives {body.ty}")
        notes = {**dict(attrs.items() if attrs else ()), "signature": _signature(body.ty).to_json()}
        notes.pop("num_input", None)  # these two describe the parameters of another function
        notes.pop("weight_names", None)
        super().__init__(
            list(params), _Binder().sequence(body), body.ty, attrs=tvm.ir.DictAttrs(notes)
        )


def _check_parameters(params: Any, body: relax.Expr) -> None:
    if not isinstance(params, Sequence) or not all(isinstance(x, relax.Var) for x in params):
        raise TypeError("Function takes a list of what relay.var gives, and then an expression")
    names = Counter(typed(x, "Function").name for x in params)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"Function: more than one parameter is named {repeated[0]!r}")
    given = set(params)
    if missing := [x.name for x in free_vars(body) if x not in given]:
        raise ValueError(
            f"Function: the body reads {missing}, which are not among its parameters; "
            "relay.analysis.free_vars(body) lists all"
        )


def _signature(result: tvm.ir.Type) -> Signature:
    """How the results nest. The inputs are left to `build`, which knows what the weights are."""

    def nested(ty: tvm.ir.Type) -> Any:
        is_tuple = isinstance(ty, tvm.ir.TupleType)
        return tuple(map(nested, ty.fields)) if is_tuple else relax.Var("result", ty)

    tree, results = structure.describe(nested(result), lambda x: isinstance(x, relax.Var))
    outputs = [
        TensorInfo(
            f"output_{i}",
            tuple(n if isinstance(n, int) else size_text(n) or "?" for n in shape_of(x)),
            dtype_of(x),
        )
        for i, x in enumerate(results)
    ]
    return replace(Signature.flat([], outputs), output_structure=tree)


class _Binder:
    def __init__(self) -> None:
        self._blocks: list[relax.BindingBlock] = []
        self._bindings: list[relax.Binding] = []
        self._bound: dict[relax.Expr, relax.Expr] = {}
        self._names = Counter[str]()

    def sequence(self, body: relax.Expr) -> relax.SeqExpr:
        result = self._bind_all(body)
        sequence = relax.SeqExpr([*self._blocks, relax.BindingBlock(self._bindings)], result)
        if sequence.ty.is_missing():
            set_type(sequence, body.ty)
        return sequence

    def _bind_all(self, root: relax.Expr) -> relax.Expr:
        for node in post_order(root, skips=self._bound.__contains__):
            self._bound[node] = self._bind(node)
        return self._bound[root]

    def _bind(self, node: relax.Expr) -> relax.Expr:
        operands = [self._bound[x] for x in operands_of(node)]
        if isinstance(node, relax.SeqExpr):  # another function's body, which reads only parameters
            self._blocks += node.blocks
            return node.body
        if isinstance(node, relax.Tuple):
            return relax.Tuple(operands)
        if isinstance(node, relax.TupleGetItem):
            item = relax.TupleGetItem(*operands, node.index)
            is_literal = isinstance(operands[0], relax.Tuple)
            return unwrapped(item) if is_literal else self._variable("item", item, node.ty)
        if not isinstance(node, relax.Call):
            return node
        if (ours := restated(node)) is not None:
            return self._bind_all(ours)
        name = options_of(node).get("function") if operator_of(node) else None
        call = relax.Call(node.op, operands, node.attrs, node.ty_args, ret_ty=node.ty)
        return self._variable(name or node.op.name.rpartition(".")[2], call, node.ty)

    def _variable(self, name: str, value: relax.Expr, ty: tvm.ir.Type) -> relax.Var:
        """Its name is also its layer's: "conv2d_0" for the first convolution."""
        variable = relax.Var(f"{name}_{self._names[name]}", ty)
        self._names[name] += 1
        self._bindings.append(relax.VarBinding(variable, value))
        return variable
