"""Formulas of sizes as an LLVM function. TVM's own passes would take longer over them than LLVM."""

import ast
import functools
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from tvm import tirx
from tvm.ir import Call, Var

INT, FLOAT, BOOL = "i64", "double", "i1"

_OF_TIR = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.FloorDiv: "//",
    tirx.FloorMod: "%",
    tirx.Div: "div",
    tirx.Mod: "rem",
    tirx.Min: "min",
    tirx.Max: "max",
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
    tirx.And: "and",
    tirx.Or: "or",
}
_OF_PYTHON = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Div: "/",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_INSTRUCTIONS = {  # for integers, and for floats
    "+": ("add", "fadd"),
    "-": ("sub", "fsub"),
    "*": ("mul", "fmul"),
    "div": ("sdiv", "fdiv"),
    "rem": ("srem", "frem"),
    "==": ("icmp eq", "fcmp oeq"),
    "!=": ("icmp ne", "fcmp une"),
    "<": ("icmp slt", "fcmp olt"),
    "<=": ("icmp sle", "fcmp ole"),
    ">": ("icmp sgt", "fcmp ogt"),
    ">=": ("icmp sge", "fcmp oge"),
}
_INTRINSICS = {  # of floats
    **{name: name for name in ("floor", "ceil", "trunc", "sqrt", "pow", "exp", "exp2", "fabs")},
    **{name: name for name in ("log", "log2", "log10", "sin", "cos", "nearbyint")},
    "round": "nearbyint",  # TVM's ties go to even too
}


class Term(NamedTuple):
    text: str
    type: str


class _Checked(NamedTuple):
    """`is_defined` is false where Python would have raised ZeroDivisionError."""

    term: Term
    is_defined: Term


_TRUE = Term("true", BOOL)


def constant(number: int | float) -> Term:
    if isinstance(number, float):
        return Term("0x" + struct.pack(">d", number).hex().upper(), FLOAT)
    return Term(str(max(-(2**63), min(int(number), 2**63 - 1))), INT)


class Formulas:
    """`void name(i64 *numbers)`, in straight-line code that never traps."""

    def __init__(self, name: str, symbols: Mapping[str, int]) -> None:
        self.name = name
        self._symbols = symbols  # each one's place among the numbers
        self._values: dict[str, str] = {}  # by instruction, so that each is worked out once
        self._stores: list[str] = []

    def __str__(self) -> str:
        body = [*(f"{name} = {line}" for line, name in self._values.items()), *self._stores]
        head = f"define private void @{self.name}(ptr %numbers) {{"
        return "\n  ".join([head, *body, "ret void"]) + "\n}"

    def store(self, term: Term, place: int) -> None:
        kept = term if term.type == FLOAT else self.cast(term, INT)
        self._stores.append(f"store {kept.type} {kept.text}, ptr {self._address(place)}")

    def size(self, expr: Any) -> Term:
        """Of a number or a TIR expression."""
        if isinstance(expr, int | float):
            return constant(expr)
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return constant(expr.value)
        if isinstance(expr, Var):
            return self._symbol(expr.name)
        term = self._operation(expr)
        if str(expr.ty) != "float32":
            return term
        narrow = self._emit(f"fptrunc double {self.cast(term, FLOAT).text} to float", "float")
        return self._emit(f"fpext float {narrow.text} to double", FLOAT)

    def condition(self, text: str) -> Term:
        """Whether it holds, as `runtime/expression.py` would find."""
        term, is_defined = self._text(ast.parse(text, mode="eval").body, False)
        return self.binary("and", term, is_defined)

    def magnitude(self, text: str) -> Term:
        """In floats, which do not wrap around."""
        term, is_defined = self._text(ast.parse(text, mode="eval").body, True)
        return self.select(is_defined, term, constant(0.0))

    def cast(self, term: Term, to: str) -> Term:
        if term.type == to:
            return term
        if to == BOOL:
            return self.binary("!=", term, constant(0))
        if term.type == FLOAT:
            return self._emit(f"call i64 @llvm.fptosi.sat.i64.f64(double {term.text})", INT)
        how = {(BOOL, INT): "zext", (BOOL, FLOAT): "uitofp", (INT, FLOAT): "sitofp"}[term.type, to]
        return self._emit(f"{how} {term.type} {term.text} to {to}", to)

    def select(self, condition: Term, yes: Term, no: Term) -> Term:
        if yes.type != no.type:
            yes, no = self._alike(yes, no)
        choices = f"{yes.type} {yes.text}, {no.type} {no.text}"
        return self._emit(f"select i1 {self.cast(condition, BOOL).text}, {choices}", yes.type)

    def binary(self, operator: str, a: Term, b: Term) -> Term:
        if operator in ("and", "or"):
            a, b = self.cast(a, BOOL), self.cast(b, BOOL)
            if operator == "and" and _TRUE in (a, b):
                return b if a == _TRUE else a
            return self._emit(f"{operator} i1 {a.text}, {b.text}", BOOL)
        a, b = self._alike(a, b)
        if operator in ("min", "max"):
            return self.select(self.binary("<" if operator == "min" else ">", a, b), a, b)
        if operator == "/":
            return self.binary("div", self.cast(a, FLOAT), self.cast(b, FLOAT))
        if operator == "//":
            return self._floor_divided(a, b)
        if operator == "%":
            return self.binary("-", a, self.binary("*", self._floor_divided(a, b), b))
        if operator in ("div", "rem") and a.type == INT and not _is_positive(b):
            b = self.select(self.binary("==", b, constant(0)), constant(1), b)
        instruction = _INSTRUCTIONS[operator][a.type == FLOAT]
        result = BOOL if "cmp" in instruction else a.type
        return self._emit(f"{instruction} {a.type} {a.text}, {b.text}", result)

    def _floor_divided(self, a: Term, b: Term) -> Term:
        quotient = self.binary("div", a, b)
        if a.type == FLOAT:
            return self._intrinsic("floor", quotient)
        zero = constant(0)
        rest = self.binary("-", a, self.binary("*", quotient, b))
        rest_by_sign = rest if _is_positive(b) else self._signed_by(b, rest)
        return self.binary("-", quotient, self.binary("<", rest_by_sign, zero))

    def _signed_by(self, sign: Term, term: Term) -> Term:
        zero = constant(0)
        return self.select(self.binary("<", sign, zero), self.binary("-", zero, term), term)

    def _operation(self, expr: Any) -> Term:
        if type(expr) in _OF_TIR:
            return self.binary(_OF_TIR[type(expr)], self.size(expr.a), self.size(expr.b))
        if isinstance(expr, tirx.Not):
            return self._negated(self.size(expr.a))
        if isinstance(expr, tirx.Cast):
            return self.cast(self.size(expr.value), type_of(str(expr.ty)))
        if isinstance(expr, tirx.Select):
            return self.select(*map(self.size, (expr.condition, expr.true_value, expr.false_value)))
        name = expr.op.name.rpartition(".")[2] if isinstance(expr, Call) else None
        if name == "if_then_else":
            return self.select(*map(self.size, expr.args))
        if name in _INTRINSICS:
            term = self._intrinsic(name, *map(self.size, expr.args))
            return self.cast(term, type_of(str(expr.ty)))
        raise NotImplementedError(f"a model cannot work out the size {expr}")

    def _text(self, node: ast.expr, in_floats: bool) -> _Checked:
        def part(child: ast.expr) -> _Checked:
            return self._text(child, in_floats)

        def number(term: Term) -> _Checked:
            return _Checked(self.cast(term, FLOAT) if in_floats else term, _TRUE)

        match node:
            case ast.Constant(value=int() | float() as value):
                return _Checked(constant(float(value) if in_floats else value), _TRUE)
            case ast.Name(id=name):
                return number(self._symbol(name))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                term, is_defined = part(operand)
                return _Checked(self._negated(term), is_defined)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                operator = "-" if isinstance(sign, ast.USub) else "+"
                return self._checked(operator, _Checked(constant(0), _TRUE), part(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OF_PYTHON:
                return self._checked(_OF_PYTHON[type(op)], part(left), part(right))
            case ast.BoolOp(op=connective, values=terms):
                word = "and" if isinstance(connective, ast.And) else "or"
                return functools.reduce(functools.partial(self._checked, word), map(part, terms))
            case ast.Compare(ops=ops) if all(type(op) in _OF_PYTHON for op in ops):
                sides = [part(side) for side in (node.left, *node.comparators)]
                links = map(self._checked, (_OF_PYTHON[type(op)] for op in ops), sides, sides[1:])
                holding, defined = zip(*links)
                both = functools.partial(self.binary, "and")
                return _Checked(functools.reduce(both, holding), functools.reduce(both, defined))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=args):
                return functools.reduce(functools.partial(self._checked, name), map(part, args))
            case ast.Call(func=ast.Name(id="floor" | "ceil" | "trunc" as name), args=[operand]):
                term, is_defined = part(operand)
                rounded = self._intrinsic(name, term) if term.type == FLOAT else term
                return _Checked(rounded if in_floats else self.cast(rounded, INT), is_defined)
        raise NotImplementedError(f"a model cannot work out {ast.unparse(node)!r}")

    def _checked(self, operator: str, a: _Checked, b: _Checked) -> _Checked:
        second = b.is_defined
        if operator in ("and", "or") and second != _TRUE:  # it counts only if it is looked at
            decides = self._negated(a.term) if operator == "and" else a.term
            second = self.binary("or", decides, second)
        if operator in ("/", "//", "%") and not _is_positive(b.term):
            second = self.binary("and", second, b.term)
        term = self.binary(operator, a.term, b.term)
        return _Checked(term, self.binary("and", a.is_defined, second))

    def _negated(self, term: Term) -> Term:
        return self._emit(f"xor i1 {self.cast(term, BOOL).text}, true", BOOL)

    def _intrinsic(self, name: str, *operands: Term) -> Term:
        listed = ", ".join(f"double {self.cast(operand, FLOAT).text}" for operand in operands)
        return self._emit(f"call double @llvm.{_INTRINSICS[name]}.f64({listed})", FLOAT)

    def _alike(self, a: Term, b: Term) -> tuple[Term, Term]:
        common = FLOAT if FLOAT in (a.type, b.type) else INT
        return self.cast(a, common), self.cast(b, common)

    def _symbol(self, name: str) -> Term:
        if name not in self._symbols:
            raise ValueError(f"the size {name} is needed, but no input has an axis of that size")
        return self._emit(f"load i64, ptr {self._address(self._symbols[name])}", INT)

    def _address(self, place: int) -> str:
        return self._emit(f"getelementptr i64, ptr %numbers, i64 {place}", "ptr").text

    def _emit(self, instruction: str, type: str) -> Term:
        return Term(self._values.setdefault(instruction, f"%v{len(self._values)}"), type)


def type_of(dtype: str) -> str:
    return BOOL if dtype == "bool" else FLOAT if "float" in dtype else INT


def _is_positive(term: Term) -> bool:
    return term.text.isdecimal() and int(term.text) > 0
