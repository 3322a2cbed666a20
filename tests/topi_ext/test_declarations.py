"""A declaration is the truth: built by stock TVM, each gives what our rules give."""

import hashlib
import importlib
import pkgutil
from dataclasses import dataclass

import numpy as np
import pytest
import tvm
from tvm import te
from tvm.target import Target

from relay_frontend import op
from relay_frontend.op.registry import Operator
from schedules import codegen
from schedules.codegen.lowering import TRUSTS_CALLER
from schedules.host import threads
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import is_reduction
from schedules.planning.computation import Computation
from schedules.planning.planner import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_close
from tests.topi_ext.declarations import CALLS
from topi_ext.language.expressions import dtype_of
from topi_ext.language.faults import faults_of
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import key_of, stage, stages_of

UNOPTIMISED = {"opt-level": 0}  # LLVM's passes and the checks of arguments take the most time
OPERATORS = {
    value.name: value
    for module in pkgutil.iter_modules(op.__path__)
    for value in vars(importlib.import_module(f"{op.__name__}.{module.name}")).values()
    if isinstance(value, Operator)
}


@dataclass
class Case:
    arrays: list[np.ndarray]
    inputs: list[te.Tensor]
    outputs: list[te.Tensor]

    @classmethod
    def of(cls, name, args, options):
        arrays, inputs = [], []

        def declared(value):
            if not isinstance(value, np.ndarray):
                return value
            arrays.append(value)
            inputs.append(te.placeholder(value.shape, str(value.dtype)))
            return inputs[-1]

        args = list(map(declared, args))
        result = OPERATORS[name].compute(*args, **{k: declared(v) for k, v in options.items()})
        results = [result] if isinstance(result, te.Tensor) else result
        is_input = isinstance(results[0].op, te.PlaceholderOp)
        outputs = [stage(result.shape, result, "copy")] if is_input else list(results)
        return cls(arrays, inputs, outputs)

    @property
    def results(self):
        return [*self.outputs, *faults_of(self.outputs)]

    @property
    def totals(self):
        """As arguments they start out poisoned, so that one which is never written shows."""
        given = set(map(key_of, self.results))
        return [s for s in stages_of(self.outputs) if is_reduction(s) and key_of(s) not in given]

    def run(self, function, written):
        arrays = [np.full(shape_of(tensor), 99, dtype_of(tensor)) for tensor in written]
        tensors = [tvm.runtime.tensor(array) for array in (*self.arrays, *arrays)]
        threads.run(lambda: function(*tensors))
        return [tensor.numpy() for tensor in tensors[len(self.arrays) :][: len(self.results)]]


@pytest.fixture(scope="module")
def built():
    """Every case, in one module of stock TVM's and one of ours."""
    target = parse_target("llvm")
    cases = {
        f"{name}_{i}": Case.of(name, *call) for name in CALLS for i, call in enumerate(CALLS[name])
    }
    theirs, ours = {}, {}
    for name, case in cases.items():
        function = te.create_prim_func([*case.inputs, *case.results, *case.totals])
        theirs[name] = function.with_attr("global_symbol", name)
        function = plan_tensors([*case.inputs, *case.outputs], target, Knobs()).function
        ours[name] = function.with_attr(TRUSTS_CALLER, True)
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        stock = tvm.compile(tvm.IRModule(theirs), {"kind": "llvm", **UNOPTIMISED})
    return cases, stock, codegen.generate(ours, Target({**target.export(), **UNOPTIMISED}))


def test_every_operator_has_a_case():
    assert sorted(name for name in CALLS if CALLS[name]) == sorted(OPERATORS)


@pytest.mark.parametrize("name", CALLS)
def test_stock_tvm_gives_our_values(built, name):
    cases, theirs, ours = built
    for symbol in (f"{name}_{i}" for i in range(len(CALLS[name]))):
        case = cases[symbol]
        want = case.run(theirs[symbol], [*case.results, *case.totals])
        got = case.run(ours[symbol], case.results)
        if name == "place":  # its border belongs to the other parts of an overlay
            assert np.all(got[0][want[0] == 0] == 99)
            got[0][want[0] == 0] = 0
        assert_close(got, want)


# As the last release keyed them: `or_identity` must not show.
@pytest.mark.parametrize(
    ("name", "digest"),
    [("nms", "f8508b7f7170"), ("roi_pool", "7eda0569c30f"), ("ps_roi_pool", "5802529d0074")],
)
def test_released_records_still_match(name, digest):
    case = Case.of(name, *CALLS[name][0])
    key = Computation([*case.inputs, *case.outputs]).key
    assert hashlib.sha256(key.encode()).hexdigest()[:12] == digest
