import pytest
import torch
import tvm

from schedules import codegen
from schedules.host import threads
from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_close, placeholders
from tests.schedules.recurrent_layers import lstm

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def run(declare, like, tensors, target, **knobs):
    inputs, target = placeholders(tensors), parse_target(target)
    wanted = Knobs({f"recurrence.{name}": value for name, value in knobs.items()})
    plan = plan_tensors([*inputs, declare(*inputs)], target, wanted)
    assert plan.rules[-1] == "recurrence" and not plan.unfit
    function = codegen.generate({"main": plan.function}, target)["main"]
    arrays = [tvm.runtime.tensor(x.numpy()) for x in (*tensors, torch.full_like(like, torch.nan))]
    threads.run(lambda: function(*arrays))
    return torch.from_numpy(arrays[-1].numpy())


def test_each_way_of_sharing_the_work_gives_the_same_bits():
    declare, reference, *tensors = lstm(steps=3, batch=11, units=36, width=18)
    want = reference(*tensors)
    ways = {"parallel": 0}, {"by_panels": 0}, {"by_panels": 1}
    first, *others = (run(declare, want, tensors, "llvm -num-cores=6", **way) for way in ways)
    assert_close(first, want)
    assert all(torch.equal(first, other) for other in others)
