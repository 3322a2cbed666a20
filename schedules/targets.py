"""Targets, as users spell them, checked and made explicit."""

import difflib
import json
import shlex
from collections.abc import Mapping
from typing import Any, TypeAlias

from tvm.target import Target, codegen

TargetLike: TypeAlias = str | Mapping[str, Any] | Target

_KINDS = ("llvm",)
_ARCHITECTURES = ("x86_64", "aarch64")
_BASELINE_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


def parse_target(target: TargetLike) -> Target:
    """A `Target` that names its CPU. Plain "llvm" means this machine, not a generic one."""
    options = _options_of(target)
    if options.get("kind") not in _KINDS:
        raise ValueError(f"unknown target {options.get('kind')!r}: choose from {', '.join(_KINDS)}")
    options = _with_cpu(options)
    try:
        return Target(options)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"invalid target {target!r}: {str(error).splitlines()[0]}") from None


def architecture_of(target: Target) -> str:
    return str(target.attrs["mtriple"]).split("-")[0]


def features_of(target: Target) -> tuple[str, ...]:
    """LLVM's names for all that the target's CPU, and its `mattr`, enable."""
    return tuple(sorted(map(str, codegen.llvm_get_cpu_features(target))))


def is_this_machine(target: Target) -> bool:
    """Whether code for a CPU target can run here."""
    here = parse_target("llvm")
    return architecture_of(target) == architecture_of(here) and all(
        feature in features_of(here)
        for feature in features_of(target)
        if feature.startswith(("avx", "fma", "sse", "bmi", "sve", "xop"))
    )


def _options_of(target: TargetLike) -> dict[str, Any]:
    if isinstance(target, Target):
        return dict(json.loads(str(target)))
    if isinstance(target, Mapping):
        return dict(target)
    if not isinstance(target, str):
        raise TypeError(f"a target is a string, a dict or a Target, not {type(target).__name__}")
    try:
        if target.lstrip().startswith("{"):
            return dict(json.loads(target))
        kind, *flags = shlex.split(target)
        return {"kind": kind} | dict(_flag(kind, flag) for flag in flags)
    except ValueError as error:
        cause = error if target.strip() else "it is empty"
        raise ValueError(f"invalid target {target!r}: {cause}") from None


def _flag(kind: str, flag: str) -> tuple[str, Any]:
    name, _, text = flag.lstrip("-").partition("=")
    known = Target(kind).kind.options if kind in _KINDS else {name: "str"}
    if not flag.startswith("-") or name not in known:
        raise ValueError(f"{flag!r} is not an option of {kind}, such as -mcpu=core-avx2")
    if known[name] == "bool":
        return name, text.lower() not in ("0", "false")
    if known[name] == "int":
        return name, int(text)
    return name, text.split(",") if known[name].startswith("Array") else text


def _with_cpu(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("libs"):
        raise ValueError(f"target libraries are not used, so remove -libs={options['libs']}")
    system = str(codegen.llvm_get_system_triple())
    triple = str(options.get("mtriple", system))
    architecture = triple.split("-")[0]
    if architecture not in _ARCHITECTURES or "linux" not in triple:
        raise ValueError(f"cannot build for {triple!r}: only for Linux on x86_64 and aarch64")
    is_native = system.startswith(architecture)
    default = str(codegen.llvm_get_system_cpu()) if is_native else _BASELINE_CPUS[architecture]
    cpu = default if options.get("mcpu", "native") == "native" else options["mcpu"]
    family = Target({"kind": "llvm", "mtriple": triple})
    known = [str(name) for name in codegen.llvm_get_cpu_archlist(family)]
    if cpu not in known:  # LLVM would build generic code without a word
        close = difflib.get_close_matches(str(cpu), known, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"unknown {architecture} CPU {cpu!r}{hint}")
    return options | {"mtriple": triple, "mcpu": cpu}
