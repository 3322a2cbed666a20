"""Scripts shaped as Relay's tutorials, with only the imports and TVM's own calls changed."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
import tvm
from torch import nn

import relay_frontend as relay
from relay_frontend import autotvm, graph_executor
from relay_frontend.autotvm.graph_tuner import DPTuner
from relay_frontend.autotvm.tuner import GATuner, GridSearchTuner, RandomTuner, XGBTuner
from relay_frontend.vm import VirtualMachine
from schedules.records import log_file
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
SHAPE = (1, 3, 16, 16)


def classifier():
    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)
    return nn.Sequential(*layers).eval().requires_grad_(False)


def test_importing_from_pytorch(tmp_path):
    model, image = classifier(), np.random.default_rng(0).random(SHAPE)
    script = torch.jit.trace(model, torch.randn(SHAPE)).eval()
    mod, params = relay.frontend.from_pytorch(
        script,
        [("input0", SHAPE)],
        use_parser_friendly_name=True,
        export_renamed_c_graph_path=tmp_path / "graph.txt",
    )
    assert sorted(params) == ["0_bias", "0_weight", "4_bias", "4_weight"]
    assert "aten::relu" in (tmp_path / "graph.txt").read_text()
    target, device = tvm.target.Target("llvm", host="llvm"), tvm.cpu(0)
    with tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, target=target, params=params, mod_name="net")
    module = graph_executor.GraphModule(lib["net"](device))
    module.set_input("input0", image)  # float64, as NumPy's arithmetic leaves it
    module.set_input(**params)
    module.run()
    assert_close(module.get_output(0).numpy(), model(torch.tensor(image).float()))
    assert len(module.module.time_evaluator("run", device, number=2, repeat=3)().results) == 3

    with pytest.raises(ValueError, match="compiled in"):
        module.set_input("0_bias", params["0_bias"] + 1)
    lib.export_library(tmp_path / "net.so")
    loaded = relay.load(tmp_path / "net.so")
    assert loaded["net"](device) is loaded
    with pytest.raises(KeyError, match="only the module 'net'"):
        loaded["default"]


def test_an_inputs_dtype_is_the_traces_or_else_the_default():
    script = torch.jit.trace(nn.Embedding(4, 2), torch.zeros(3, dtype=torch.int64))
    for model, dtype in ((script, "int64"), (nn.ReLU(), "float64")):
        mod, _ = relay.frontend.from_pytorch(model, [("x", [3])], default_dtype="float64")
        assert str(mod["main"].params[0].ty.dtype) == dtype


def test_detecting_with_the_virtual_machine():
    class Detector(nn.Module):
        def forward(self, rows):
            boxes = torch.cat([rows[:, :2], rows[:, :2] + 0.4], 1)
            kept = torchvision.ops.nms(boxes, rows[:, 2], 0.3)
            return boxes[kept], rows[kept, 2]

    rows = torch.rand(20, 3)
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(Detector(), rows), [("in", (20, 3))])
    with tvm.transform.PassContext(opt_level=3, disabled_pass=["FoldScaleAxis"]):
        executable = relay.vm.compile(mod, target="llvm", params=params)
    vm = VirtualMachine(executable, tvm.cpu())
    with pytest.raises(ValueError, match="give 'in'"):
        vm.run()
    vm.set_input("main", **{"in": rows.numpy()})
    assert_close(tuple(x.numpy() for x in vm.run()), Detector()(rows))
    assert_close(vm.invoke("main", rows / 2)[1].numpy(), Detector()(rows / 2)[1])
    assert len(vm.benchmark(tvm.cpu(), repeat=2, number=1).results) == 2
    assert_close(vm.get_outputs()[0].numpy(), Detector()(rows / 2)[0])


def test_a_quick_start_with_a_graph_by_hand():
    data = relay.var("data", relay.TensorType(SHAPE, "float32"))
    net = relay.nn.conv2d(data, relay.var("weight"), kernel_size=(3, 3), channels=8, padding=(1, 1))
    net = relay.nn.batch_norm(net, *map(relay.var, ("gamma", "beta", "mean", "variance")))[0]
    net = relay.nn.batch_flatten(relay.nn.global_avg_pool2d(relay.nn.relu(net)))
    net = relay.nn.softmax(relay.nn.dense(net, relay.var("fc"), units=4))
    mod = tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(net), net))
    x, *weights = (torch.rand(list(map(int, v.ty.shape))) for v in mod["main"].params)
    params = {
        v.name: tvm.runtime.tensor(w.numpy()) for v, w in zip(mod["main"].params[1:], weights)
    }
    weight, gamma, beta, mean, variance, fc = weights
    y = F.batch_norm(F.conv2d(x, weight, padding=1), mean, variance, gamma, beta)
    want = F.linear(y.relu().mean((2, 3)), fc).softmax(1)

    graph, lib, left = relay.build(mod, "llvm -keys=cpu -link-params=0", params, target_host="llvm")
    module = graph_executor.create(graph, lib, tvm.cpu())
    module.set_input(**left)
    module.get_input("data").copyfrom(x.numpy())
    module.run()
    assert_close(module.get_output(0, tvm.runtime.empty((1, 4))).numpy(), want)
    assert_close(module.get_input(0).numpy(), x)
    run = relay.build_module.create_executor("graph", mod, tvm.cpu(0), "llvm").evaluate()
    assert_close(run(x.numpy(), **params).numpy(), want)


def test_evaluating_expressions():
    x = relay.var("x", "float32")
    executor = relay.create_executor("vm")
    assert executor.evaluate(relay.Function([x], x * x))(3).numpy() == 9
    assert executor.evaluate(x + relay.const(1.0), binds={x: relay.const(2.0)}).numpy() == 3
    assert executor.evaluate(relay.sqrt(relay.const(4.0))).numpy() == 2
    with pytest.raises(ValueError, match=r"\['x'\] have no values"):
        executor.evaluate(x + x)
    with pytest.raises(ValueError, match="kind of executor"):
        relay.create_executor("jit")


def test_tuning_for_x86(tmp_path, capsys, recwarn):
    model, x = classifier(), torch.randn(SHAPE)
    mod, params = relay.frontend.from_pytorch(model, [("data", SHAPE)])
    (task,) = autotvm.task.extract_from_program(
        mod["main"], target="llvm", params=params, ops=(relay.op.get("nn.conv2d"),)
    )
    runner = autotvm.LocalRunner(number=1, repeat=1, min_repeat_ms=0, enable_cpu_cache_flush=True)
    log = tmp_path / "all.log"
    trials = min(3, len(task.config_space))
    RandomTuner(task).tune(
        n_trial=trials,
        early_stopping=None,
        measure_option=autotvm.measure_option(builder=autotvm.LocalBuilder(), runner=runner),
        callbacks=[
            autotvm.callback.progress_bar(trials, "[1/1]"),
            autotvm.callback.log_to_file(str(log)),
        ],
    )
    assert "Progress: (3/3)" in capsys.readouterr().out
    assert sum(record.is_trial for record in log_file.read(log)) == 3
    autotvm.record.pick_best(log, tmp_path / "best.log")
    assert [record.status for record in log_file.read(tmp_path / "best.log")] == ["confirmed"]
    with autotvm.apply_history_best(tmp_path / "best.log"):
        assert_close(relay.build_module.build(mod, target="llvm", params=params)(x), model(x))
    assert not [warning for warning in recwarn if "matched" in str(warning.message)]


def test_relays_order_of_arguments_is_an_error_that_says_so():
    mod, params = relay.frontend.from_pytorch(nn.Linear(2, 2), [("x", (1, 2))])
    for misuse in (
        lambda: relay.build(mod, "llvm", "llvm", params),
        lambda: relay.build(mod, "llvm", None, params),
        lambda: relay.build(mod, "llvm", "llvm", params=params),
        lambda: relay.build(mod, params, "llvm"),
        lambda: autotvm.task.extract_from_program(mod, params, target="llvm"),
        lambda: autotvm.task.extract_from_program(mod, {}, "llvm"),
    ):
        with pytest.raises(TypeError, match=r"\(mod, target, params\) in that order"):
            misuse()
    with pytest.raises(ValueError, match="leave out executor="):
        relay.build(ir_mod=mod, executor="aot")


def test_what_is_left_out_says_what_to_use():
    from relay_frontend import auto_scheduler, testing

    for use, advice in [
        (lambda: auto_scheduler.extract_tasks, "autotvm"),
        (lambda: testing.resnet.get_workload(), "torchvision"),
        (lambda: relay.quantize.qconfig(), 'precision="int8"'),
        (lambda: relay.transform.FoldConstant(), "every pass"),
        (lambda: autotvm.apply_graph_best("graph.log"), "apply_history_best"),
        (DPTuner, "chooses the layouts"),
        (GATuner, f"{XGBTuner.__name__}, RandomTuner or {GridSearchTuner.__name__}"),
    ]:
        with pytest.raises(NotImplementedError, match=advice):
            use()
