"""Telling when two parts of a formula are the same. TVM cannot hash one that reads a tensor."""

from tvm import tirx
from tvm.ir import Call, Expr, Var

from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.stage import key_of

_OPERANDS = ("condition", "a", "b", "var", "value", "body", "true_value", "false_value")


def operands_of(value: Expr) -> list[Expr]:
    if isinstance(value, Call):
        return list(value.args[1:] if is_read(value) else value.args)
    if isinstance(value, Var):
        return []
    return [part for name in _OPERANDS if isinstance(part := getattr(value, name, None), Expr)]


class Numbering:
    """Call it for a number that only equal expressions share."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._seen: dict[int, tuple[Expr, int]] = {}  # each is kept, so its address stays its own

    def __call__(self, value: Expr) -> int:
        address = value.__chandle__()
        if address not in self._seen:
            key = type(value), _label(value), *map(self, operands_of(value))
            self._seen[address] = value, self._numbers.setdefault(key, len(self._numbers))
        return self._seen[address][1]


def _label(value: Expr) -> object:
    if isinstance(value, Call):
        return key_of(value.args[0]) if is_read(value) else (value.op.name, dtype_of(value))
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return repr(value.value), dtype_of(value)
    return dtype_of(value) if operands_of(value) else value.__chandle__()
