"""What is public: each name, keyword and flag that the manual shows.

After changing those, run `python -m tests.shipping.public_api` to pin them. A pinned call may break
only if users gain by it, and `CHANGELOG.md` then gives the step to upgrade.
"""

import argparse
import ast
import dataclasses
import functools
import importlib
import inspect
import json
import re
import textwrap
from pathlib import Path

from relay_frontend import cli
from relay_frontend.accuracy.report import Report as VerifyReport
from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.op.registry import Operator
from relay_frontend.runtime.model import Model
from relay_frontend.runtime.profile import KernelTime, Profile
from relay_frontend.runtime.signature import TensorInfo
from schedules.building import BuiltKernel
from schedules.tuning.report import Report as TuningReport
from tests.docs import pages
from tests.docs.test_blocks import NOT_RUN

PINNED = Path(__file__).with_name("public_api.json")
MODULES = ("topi_ext", "schedules", "relay_frontend", "relay_frontend.pytorch.functional")
# What public functions give. The manual shows their members, but not their homes or constructors.
RESULTS = {
    "Model": Model,
    "TensorInfo": TensorInfo,
    "Profile": Profile,
    "KernelTime": KernelTime,
    "BuiltKernel": BuiltKernel,
    "VerifyReport": VerifyReport,
    "TuningReport": TuningReport,
    "UnsupportedOperatorError": UnsupportedOperatorError({}),
}
_SHOWN_AS_SYNTAX = ("__call__", "__getitem__")


def current():
    """Each name's parameters: those before a "*" go by position, and a default follows a "="."""
    found = {}
    for name in MODULES:
        found |= _described(name, importlib.import_module(name))
    for label, owner in RESULTS.items():
        if dataclasses.is_dataclass(owner):
            found |= {f"{label}.{field.name}": None for field in dataclasses.fields(owner)}
        for member in vars(owner):
            if member[0] != "_" or member in _SHOWN_AS_SYNTAX:
                found |= _described(f"{label}.{member}", getattr(owner, member))
    (subcommands,) = (a for a in cli._parser()._actions if a.dest == "subcommand")
    found |= {f"topi-ext {name}": _flags(parser) for name, parser in subcommands.choices.items()}
    return dict(sorted(found.items()))


def shown(found, words):
    """What the manual's `words` make public, of all that was `found`."""

    def public(parameters):
        if parameters is None or "*" not in parameters:
            return parameters
        named = parameters.index("*") + 1
        kept = (p for p in parameters[named:] if "=" not in p or re.split(r"[=\[]", p)[0] in words)
        return [*parameters[:named], *kept]

    def is_shown(name):
        first, *_, last = re.split(r"[. ]", name)
        return last in _SHOWN_AS_SYNTAX or (f".{last}" if first in RESULTS else last) in words

    return {name: public(parameters) for name, parameters in found.items() if is_shown(name)}


@functools.cache
def words_of_the_manual():
    """The names and flags in its code. One that may be a member is there with its dot too."""
    words = set()
    for page in pages.PAGES:
        blocks, spans = pages.blocks(page), pages.inline_code(page)
        code = " ".join([*(block.text for block in blocks), *spans])
        words.update(re.findall(r"(?<![\w-])--?[a-z][\w-]*|\w+", code))
        if page.name != "architecture.md":  # whose words are those of the compiler's insides
            python = [block.text for block in blocks if block.language == "python"]
            words.update(re.findall(r"\.\w+", " ".join([*python, *(f".{s}" for s in spans)])))
    return frozenset(words)


def names_in_the_manuals_programs():
    """The full name of all that they import from us, or reach from that by dots."""
    for page in pages.PAGES:
        blocks = (block.text for block in pages.blocks(page) if block.language == "python")
        blocks = (text for text in blocks if not any(part in text for part in NOT_RUN))
        nodes = [node for text in blocks for node in ast.walk(ast.parse(textwrap.dedent(text)))]
        homes = {"relay": "relay_frontend"}
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                homes |= {alias.asname or alias.name: module + alias.name for alias in node.names}
        for node in nodes:
            if isinstance(node, ast.Attribute | ast.Name):
                first, dot, rest = ast.unparse(node).partition(".")
                name = homes.get(first, "") + dot + rest
                if re.fullmatch(r"[\w.]+", name) and name.partition(".")[0] in MODULES:
                    yield name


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
    public = shown(current(), words_of_the_manual())
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in public.items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
