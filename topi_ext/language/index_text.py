"""Index formulas written as text, such as "i3*2-1+i5". They are parsed, and never evaluated."""

import ast
import operator
import re
from collections.abc import Callable, Sequence

from tvm.ir import Expr

from topi_ext.language.sizes import Size, as_index

Formula = Callable[[Sequence[Expr]], Expr]

_LONGEST = 1000
_DEEPEST = 50
_LARGEST = 2**62
_NOT_ALLOWED = "is not allowed; use i0, i1, ..., whole numbers, +, -, *, // and %"
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.floordiv,  # as Jittor's strings divide
    ast.Mod: operator.mod,
}
_UNKNOWN_SIZE = 2**24  # what a symbolic size is taken for, in telling whether a formula overflows


def parse_index(text: str, shape: Sequence[Size]) -> Formula:
    """`text` as a function of an index into `shape`, whose axes it calls i0, i1 and so on."""
    if not isinstance(text, str):
        raise TypeError(f'an index must be text such as "i0*2+1", not {text!r:.60}')
    if len(text) > _LONGEST:
        raise ValueError(f"an index may have {_LONGEST} characters, but this has {len(text)}")

    def refusal(cause: str) -> ValueError:
        return ValueError(f"cannot read the index {text!r:.80}: {cause}")

    def read(node: ast.expr, depth: int) -> tuple[Formula, int]:
        """The node's formula, and a bound on its magnitude."""
        if depth > _DEEPEST:
            raise refusal(f"it is nested over {_DEEPEST} deep")
        match node:
            case ast.Constant(value=int() as number) if type(number) is int:
                return checked(lambda _: as_index(number), number)
            case ast.Name(id=name) if re.fullmatch(r"i(0|[1-9][0-9]*)", name):
                if (axis := int(name[1:])) >= len(shape):
                    raise refusal(f"there is no {name} among {len(shape)} axes")
                size = shape[axis]
                return lambda at: at[axis], size if isinstance(size, int) else _UNKNOWN_SIZE
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                inner, bound = read(operand, depth + 1)
                return (lambda at: -inner(at)) if isinstance(sign, ast.USub) else inner, bound
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                a, a_bound = read(left, depth + 1)
                b, b_bound = read(right, depth + 1)
                divides = isinstance(op, ast.FloorDiv | ast.Div | ast.Mod)
                if divides and not (isinstance(right, ast.Constant) and b_bound):
                    raise refusal(f"a divisor must be a positive number, not {ast.unparse(right)}")
                bound = a_bound * b_bound if isinstance(op, ast.Mult) else a_bound + b_bound
                return checked(lambda at: _OPERATORS[type(op)](a(at), b(at)), bound)
        raise refusal(f"{ast.unparse(node)!r:.60} {_NOT_ALLOWED}")

    def checked(formula: Formula, bound: int) -> tuple[Formula, int]:
        if bound > _LARGEST:
            raise refusal("its value may overflow 64 bits")
        return formula, bound

    # Python's parser would skip what follows a "#", and warn of some text rather than raise.
    if foreign := re.search(r"[^0-9i+\-*/%()\s]+", text):
        raise refusal(f"{foreign[0]!r:.60} {_NOT_ALLOWED}")
    try:
        return read(ast.parse(text.strip(), mode="eval").body, 0)[0]
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise refusal(getattr(error, "msg", "it is not a formula")) from None
