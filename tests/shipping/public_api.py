"""What is public. After adding to it, run `python -m tests.shipping.public_api` to pin it."""

import argparse
import dataclasses
import importlib
import inspect
import json
from pathlib import Path

from relay_frontend import cli
from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.op.registry import Operator
from relay_frontend.pytorch.verify import Report as VerifyReport
from relay_frontend.runtime.model import Model
from relay_frontend.runtime.profile import KernelTime, Profile
from relay_frontend.runtime.signature import TensorInfo
from schedules.building import BuiltKernel
from schedules.tuning.report import Report as TuningReport

PINNED = Path(__file__).with_name("public_api.json")
MODULES = ("topi_ext", "schedules", "relay_frontend", "relay_frontend.pytorch.functional")
# What public functions give. These members are public; the classes' homes and constructors are not.
RESULTS = {
    "Model": (Model, "__call__ __getitem__ export_library inputs outputs profile save"),
    "TensorInfo": (TensorInfo, "dtype name shape"),
    "Profile": (Profile, "device kernels peak_flops_per_second seconds"),
    "KernelTime": (KernelTime, "bytes efficiency flops layer limit operator seconds"),
    "BuiltKernel": (BuiltKernel, "__call__"),
    "VerifyReport": (VerifyReport, "cause errors ok"),
    "TuningReport": (TuningReport, "after before plot"),
    "UnsupportedOperatorError": (UnsupportedOperatorError({}), "operators"),
}


def current():
    """Each name's parameters: those before a "*" go by position, and a default follows a "="."""
    found = {}
    for name in MODULES:
        found |= _described(name, importlib.import_module(name))
    for label, (owner, members) in RESULTS.items():
        fields = (
            [f.name for f in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
        )
        for member in members.split():
            value = None if member in fields else getattr(owner, member)
            found |= _described(f"{label}.{member}", value)
    (subcommands,) = (a for a in cli._parser()._actions if a.dest == "subcommand")
    found |= {f"topi-ext {name}": _flags(parser) for name, parser in subcommands.choices.items()}
    return dict(sorted(found.items()))


def broken_promises(pinned, found):
    """Each name that is gone, or no longer takes every call that it took."""
    return [
        f"{name}: {parameters} became {found.get(name, 'nothing')}"
        for name, parameters in pinned.items()
        if name not in found or not _takes_every_call(parameters, found[name])
    ]


def _takes_every_call(old, new):
    if old is None or new is None:
        return old == new
    by_position = old[: old.index("*")] if "*" in old else old
    added = set(new) - set(old)
    return (
        new[: len(by_position)] == by_position
        and set(old) - {"*"} <= set(new)
        and all("=" in parameter or parameter.startswith("*") for parameter in added)
    )


def _described(name, value):
    if inspect.ismodule(value):
        found, members = {}, value.__all__
    elif inspect.isclass(value):
        found, members = {name: _parameters(value)}, [m for m in vars(value) if m[0] != "_"]
    else:
        return {name: _parameters(value) if callable(value) else None}
    for member in members:
        found |= _described(f"{name}.{member}", getattr(value, member))
    return found


def _parameters(function):
    function = function.compute if isinstance(function, Operator) else function
    by_position, by_name = [], []
    for parameter in inspect.signature(function).parameters.values():
        is_named = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        text = str(parameter.replace(annotation=parameter.empty))
        (by_name if is_named else by_position).append(text)
    return by_position + ["*"] * bool(by_name) + by_name


def _flags(parser):
    def spelled(name, action):
        count = "" if action.nargs is None else f"[{action.nargs}]"  # of values
        return name + count + ("" if action.required else f"={action.default!r}")

    actions = [action for action in parser._actions if action.default != argparse.SUPPRESS]
    by_position = [
        spelled(action.metavar, action) for action in actions if not action.option_strings
    ]
    return [*by_position, "*", *(spelled(f, a) for a in actions for f in a.option_strings)]


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in current().items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
