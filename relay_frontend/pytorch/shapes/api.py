"""`output_shape_for`."""

from typing import Any

import sympy

from relay_frontend.pytorch.capture.records import with_records
from relay_frontend.pytorch.shapes.dry_run import runnable
from relay_frontend.pytorch.shapes.formulas import evaluate
from relay_frontend.pytorch.shapes.merging import merge
from relay_frontend.pytorch.shapes.nests import blanks, read_shapes, shapes, sizes
from relay_frontend.pytorch.shapes.paths import explore, known_outputs
from relay_frontend.pytorch.shapes.rules import rule_of

_ANY_SIZE = 1000  # at which to see whether a formula gives an integer


def output_shape_for(module: Any, shape: Any, /, *more_shapes: Any, **options: Any) -> Any:
    """The shape of `module(x, **options)` for an `x` of `shape`. `module` is left as it was.

    `module` may be a function. A list, tuple or dict of shapes stands for one of tensors, coming in
    and going out, and a tensor may stand for its shape and dtype. Sizes may be sympy expressions;
    the result is then a formula for all the sizes, from 1 up, that the module takes, or
    `nan` where it may take a branch that no search reached.
    """
    given, options = with_records(((shape, *more_shapes), options), registered_too=True)
    args = tuple(map(read_shapes, given))
    if rule := rule_of(module):
        return shapes(read_shapes(rule(*shapes(args), **shapes(options))))
    model = runnable(module)
    kwargs = blanks(options)
    symbols = _symbols((args, kwargs))
    if not symbols:
        return shapes(known_outputs(model, args, kwargs))
    return shapes(merge(explore(model, args, kwargs, symbols), symbols))


def _symbols(inputs: Any) -> list[sympy.Symbol]:
    formulas = [size for size in sizes(inputs) if isinstance(size, sympy.Expr)]
    for formula in formulas:
        if not isinstance(evaluate(formula, dict.fromkeys(formula.free_symbols, _ANY_SIZE)), int):
            raise ValueError(f"size {formula} may not be a whole number; use // or sympy.floor")
    found = (symbol for formula in formulas for symbol in sorted(formula.free_symbols, key=str))
    return list(dict.fromkeys(found))
