"""The symbolic sizes of a model's inputs, and the values that its graph is valid for."""

import ast
import itertools
import keyword
import re
from typing import Any

import sympy
import torch
from torch.export import Dim
from torch.fx import Node

from relay_frontend.graph.size_text import size_text
from relay_frontend.pytorch.capture.program import Capture
from relay_frontend.pytorch.capture.size_guards import any_value, shape_env_of
from relay_frontend.pytorch.importer.boundary import Boundary, user_inputs
from relay_frontend.pytorch.internals import (
    FloorDiv,
    PythonPrinter,
    ValueRanges,
    bound_sympy,
    int_oo,
)
from relay_frontend.pytorch.nodes import operator_name
from relay_frontend.runtime.signature import Condition

_TRACED = "the model was captured for other sizes"
_DECLARED = "the sizes break a relation in dynamic_shapes"


class Symbols:
    """Gives each dynamic axis of an input a symbol, and restates export's facts in those."""

    def __init__(self, captured: Capture, inputs: Boundary) -> None:
        self._captured = captured
        self._env = shape_env_of(captured.program)
        self._meaning: dict[sympy.Symbol, sympy.Expr] = {}  # of export's and the user's symbols
        self._ranges: dict[sympy.Symbol, ValueRanges[Any]] = {}
        self._found: dict[sympy.Symbol, sympy.Symbol] = {}  # each is named by our formula
        self._required: dict[Any, str] = {}
        self.shapes: dict[Node, tuple[int | str, ...]] = {}
        self._name_axes(inputs)

    def text(self, size: int | torch.SymInt, ours: Any) -> int | str:
        """A size of one of the graph's values, as the signature shows it."""
        expr = _expression(size)
        if not expr.free_symbols <= self._meaning.keys():  # data decides it
            return ours if isinstance(ours, int) else size_text(ours) or "?"
        return int(expr) if expr.is_number else _python(expr.xreplace(self._meaning))

    def bind(self, size: int | torch.SymInt, ours: Any) -> None:
        """If export's `size` is a name for one that data decides, `ours` is its value."""
        name = _expression(size)
        if name.is_Symbol and name not in self._meaning and (text := size_text(ours)):
            self._found.setdefault(name, sympy.Symbol(text, integer=True))

    def late_conditions(self) -> tuple[Condition, ...]:
        """The facts about sizes that data decides."""
        known = self._ranges.keys() | self._found.keys()
        conditions: dict[str, str] = {}
        for fact, reason in self._facts().items():
            if fact.free_symbols <= known and not fact.free_symbols.isdisjoint(self._found):
                conditions.setdefault(_python(fact.xreplace(self._found)), reason)
        return tuple(itertools.starmap(Condition, conditions.items()))

    def require(self, holds: bool | torch.SymBool, reason: str) -> None:
        if isinstance(holds, torch.SymBool):
            self._required.setdefault(holds.node.expr, reason)
        elif not holds:
            raise ValueError(reason)

    def limits(self) -> tuple[dict[str, tuple[int, int | None]], tuple[Condition, ...]]:
        """Each symbol's range, and the conditions that the ranges do not imply."""
        conditions = [
            Condition(_python(fact), reason)
            for fact, reason in self._facts().items()
            if fact.free_symbols <= self._ranges.keys() and not _always(fact, self._ranges)
        ]
        meaning = {any_value(symbol): ours for symbol, ours in self._meaning.items()}
        conditions += [
            Condition(_python(fact.xreplace(meaning)), reason)
            for fact, reason in self._captured.conditions.items()
        ]
        conditions += [Condition(text, _TRACED) for text in self._saved_guards()]
        ranges = {
            symbol.name: (int(bounds.lower), None if bounds.upper == int_oo else int(bounds.upper))
            for symbol, bounds in self._ranges.items()
        }
        return ranges, tuple(conditions)

    def _facts(self) -> dict[Any, str]:
        asserted = [fact for facts in self._env.deferred_runtime_asserts.values() for fact in facts]
        facts = {fact.expr: _TRACED for fact in (*self._env.guards, *asserted)} | self._required
        return {
            part: reason
            for fact, reason in facts.items()
            for part in sympy.And.make_args(self._env.replace(fact).xreplace(self._meaning))
            if not self._is_mistaken(part)
        }

    def _is_mistaken(self, fact: Any) -> bool:
        """PyTorch says that `nms` keeps 2 or more, and that `masked_select` never broadcasts."""
        if not isinstance(fact, sympy.Le | sympy.Ge) or fact.free_symbols.isdisjoint(self._found):
            return False
        return (fact.lts == 2 and fact.gts in self._sizes_from("torchvision.nms")) or (
            fact.lts in self._sizes_from("aten.masked_select")
        )

    def _sizes_from(self, operator: str) -> set[Any]:
        nodes = (
            n for n in self._captured.program.graph.nodes if operator_name(n.target) == operator
        )
        return {_expression(node.meta["val"].shape[0]) for node in nodes}

    def _name_axes(self, inputs: Boundary) -> None:
        declared: dict[Node, Any] = dict(
            zip(user_inputs(self._captured), self._captured.declared or ())
        )
        equations: list[tuple[sympy.Symbol, sympy.Expr]] = []
        for name, node in inputs.nodes.items():
            shape: list[int | str] = []
            for axis, size in enumerate(node.meta["val"].shape):
                traced = _expression(size)
                dim = declared.get(node, {}).get(axis)
                if traced.is_number:
                    shape.append(int(traced))
                    continue
                stated = [traced, _declared_size(dim)] if isinstance(dim, Dim) else [traced]
                known = [self._meaning[expr] for expr in stated if expr in self._meaning]
                is_named = len(stated) == 2 and stated[1].is_Symbol
                symbol = (
                    known[0]
                    if known
                    else self._new(dim.__name__ if is_named else name, axis, is_named)
                )
                for expr in stated:
                    equations.append((symbol, expr))
                    if expr.is_Symbol:
                        self._meaning.setdefault(expr, symbol)
                self._ranges[symbol] = self._ranges.get(symbol, _ANY_SIZE) & self._range_of(traced)
                shape.append(symbol.name)
            self.shapes[node] = tuple(shape)
        for symbol, expr in equations:
            # A derived size, such as 2*k + 1, may be the only place where k shows.
            for root in expr.free_symbols - self._meaning.keys():
                offset = expr.subs(root, 0)
                self._meaning[root] = FloorDiv(symbol - offset, expr.subs(root, 1) - offset)
            self._required[sympy.Eq(symbol, expr.xreplace(self._meaning))] = _DECLARED

    def _new(self, name: str, axis: int, is_named: bool) -> sympy.Symbol:
        name = re.sub(r"\W|^(?=\d)", "_", name if is_named else f"{name}_dim{axis}", flags=re.ASCII)
        while keyword.iskeyword(name) or any(name == taken.name for taken in self._ranges):
            name += "_"
        return sympy.Symbol(name, integer=True)

    def _range_of(self, traced: sympy.Expr) -> ValueRanges[Any]:
        ranges = {symbol: self._env.var_to_range[symbol] for symbol in traced.free_symbols}
        if self._captured.declared is None:
            # Plain export records a minimum of 2, yet runs its graph on sizes 0 and 1.
            ranges = {s: ValueRanges(0, r.upper) if r.lower == 2 else r for s, r in ranges.items()}
        ranges |= {
            s: r & ValueRanges(1, int_oo) for s, r in ranges.items() if s in self._captured.nonzero
        }
        return bound_sympy(traced, ranges)

    def _saved_guards(self) -> list[str]:
        leaves = user_inputs(self._captured)
        nodes = {f"flat_args_{i}": node for i, node in enumerate(leaves)}
        nodes |= {node.name: node for node in leaves} | {str(node.target): node for node in leaves}

        def size(match: re.Match[str]) -> str:
            path = "_".join(re.findall(r"\w+", match[1])).lower()
            if path not in nodes:
                raise ValueError(
                    f"the exported program has a guard on an unknown input, {match[0]}"
                )
            return str(self.shapes[nodes[path]][int(match[2])])

        return [
            _readable(re.sub(r"L((?:\[[^\]]*\]|\.\w+)+?)\.size\(\)\[(\d+)\]", size, guard))
            for guard in self._captured.saved_guards
        ]


_ANY_SIZE: ValueRanges[Any] = ValueRanges(0, int_oo)


def _expression(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _declared_size(dim: Any) -> sympy.Expr:
    root = sympy.Symbol(f"Dim({getattr(dim, 'root', dim).__name__})", integer=True)
    return dim.fn(root) if hasattr(dim, "root") else root


def _always(fact: Any, ranges: dict[sympy.Symbol, ValueRanges[Any]]) -> bool:
    return bool(bound_sympy(fact, ranges).lower == sympy.true)


def _python(expr: Any) -> str:
    return _readable(PythonPrinter().doprint(expr))


def _readable(text: str) -> str:
    """PyTorch's Python for a size expression, in the subset that the runtime evaluates."""
    text = re.sub(r"torch\.sym_float|torch\.sym_|math\.", "", text)
    return ast.unparse(_PowersAsProducts().visit(ast.parse(text, mode="eval")))


class _PowersAsProducts(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=int() as power)):
                product = base
                for _ in range(power - 1):
                    product = ast.BinOp(product, ast.Mult(), base)
                return product
        return node
