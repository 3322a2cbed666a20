"""Relay's well-known names that we do not offer, and what to use in their place."""

from collections.abc import Callable
from typing import Any, NoReturn

_BY_BUILD = "relay.build runs every pass itself, and dump_ir= shows what each did"
_BY_LAYOUTS = (
    "relay.build chooses the layouts itself, so tune the kernels with autotvm.tuner, and build "
    "within autotvm.apply_history_best"
)
_BY_PRECISION = (
    'use relay.build(mod, target, params, precision="int8", calibration=samples), or import a '
    "model that torch.ao.quantization has converted"
)
_ADVICE = {
    "auto_scheduler": "use autotvm.task.extract_from_program, and autotvm.tune or autotvm.tuner",
    "autotvm.GATuner": "use XGBTuner, RandomTuner or GridSearchTuner",
    "autotvm.apply_graph_best": _BY_LAYOUTS,
    "autotvm.get_config": "give relay.register_op a schedule, and call knobs.choose in it",
    "autotvm.graph_tuner": _BY_LAYOUTS,
    "autotvm.template": "use autotvm.task.create, or give relay.register_op a schedule",
    "backend": "use relay.build or relay.vm.compile, which have one runtime and no cache to clear",
    "build_config": "use tvm.transform.PassContext, or nothing, since every pass always runs",
    "load_param_dict": "relay.load reads the weights with the rest of the model",
    "qnn": _BY_PRECISION,
    "quantize": _BY_PRECISION,
    "save_param_dict": "lib.export_library saves the weights with the rest of the model",
    "testing": "take a network from torchvision.models to relay.frontend.from_pytorch, or write "
    "it with relay.nn",
    "transform": _BY_BUILD,
}
_ADVICE["meta_schedule"] = _ADVICE["auto_scheduler"]
_ADVICE["optimize"] = _ADVICE["transform"]

# `from module import name` would hide an AttributeError's message, so these raise another type.
_IMPORTED = {
    "auto_scheduler": ("SearchTask", "TaskScheduler", "TuningOptions", "extract_tasks"),
    "quantize": ("qconfig", "quantize"),
    "testing": ("create_workload", "init", "layers", "mobilenet", "resnet", "run_infer_type"),
}


class LeftOutError(AttributeError, NotImplementedError):
    """An `AttributeError` too, so that tools which probe modules with `hasattr` go on."""


def missing(name: str, owner: str) -> AttributeError:
    """The error for an attribute that the module `owner` lacks."""
    path = ".".join([*owner.split(".")[1:], name])
    if path in _ADVICE:
        return LeftOutError(_message(path, path))
    return AttributeError(f"module {owner!r} has no attribute {name!r}")


def attributes_of(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a module whose names are left out."""

    def refuse(name: str) -> NoReturn:
        error = NotImplementedError if name in _IMPORTED.get(module, ()) else LeftOutError
        raise error(_message(f"{module}.{name}", module))

    return refuse


def refusing(name: str, topic: str) -> Callable[..., NoReturn]:
    """For a name that scripts import beside others, and may never call."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(_message(name, topic))

    return refuse


def _message(name: str, topic: str) -> str:
    return f"{name} is not offered: {_ADVICE[topic]}"
