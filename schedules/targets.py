"""Targets, as users spell them, checked and made explicit."""

import difflib
import functools
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import tvm
from tvm.target import Target, TargetKind, codegen, list_tags

from schedules.host import cores, cpu_features, cuda_toolkit
from schedules.host.cuda_driver import capability_of
from schedules.host.machine import Machine

OneTarget: TypeAlias = str | Mapping[str, Any] | Target
TargetLike: TypeAlias = OneTarget | Sequence[OneTarget]

ONE_CPU_AT_A_TIME = "only a compiled model can be for several CPUs; give one target at a time"
_KINDS = ("llvm", "cuda")
FAST_MATH = "fast-math"  # among a cuda target's keys, since TVM gives that kind no such option
_LATER_GPU = "also-"  # among those keys too, before each further architecture that gets a cubin
_GPU_ARCHITECTURE = re.compile(r"sm_[1-9][0-9]{1,2}a?")
_DEFAULT_GPU = "sm_80"  # its PTX runs on every later one
_TVM_DEFAULT_GPU = "sm_50"  # what Target("cuda") says where there is no GPU
_WARP = 32  # threads
_EXAMPLE_FLAGS = {"llvm": "-mcpu=core-avx2", "cuda": "-arch=sm_90"}
_TRIPLE = re.compile(r"(x86_64|aarch64)(-\w+)?-linux(-gnu|-musl)?")
_SPACED_VALUE = re.compile(r"(\s--?[\w-]+)\s+(?=[^\s-])")  # as in "-num-cores 4"
# Relay's printed targets have these. They ask for what every model here is.
_RELAY_FLAG = re.compile(r"--?(link-params(=\w+)?|executor=graph|runtime=(c\+\+|cpp)|system-lib=0)")
_BASELINE_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


def parse_target(target: TargetLike) -> Target:
    """A `Target` that names its CPU or GPU. Plain "llvm" means this CPU, not a generic one.

    A list of cuda targets gives the oldest, with the others noted for nvcc.
    """
    if isinstance(target, list | tuple):
        return _joined(target)
    options = _options_of(target)
    if options.get("kind") not in _KINDS:
        raise ValueError(f"unknown target {options.get('kind')!r}: choose from {', '.join(_KINDS)}")
    if options.get("libs"):
        raise ValueError(f"target libraries are not used, so remove -libs={options['libs']}")
    try:
        parsed = Target(
            _with_cpu(_as_one(options)) if options["kind"] == "llvm" else _with_gpu(options)
        )
        # Asking also makes LLVM check its options. For a 32-bit CPU it would end the process.
        if "64bit" not in features_of(parsed) and architecture_of(parsed) == "x86_64":
            raise ValueError(f"{host_of(parsed).attrs['mcpu']} is not a 64-bit CPU")
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"invalid target {target!r:.200}: {str(error).splitlines()[0]}") from None
    return parsed


def parse_targets(given: TargetLike) -> tuple[Target, ...]:
    """Each target that gets code of its own in one file, the most capable first."""
    if not isinstance(given, list | tuple):
        return (parse_target(given),)
    targets = list({str(target): target for target in _each_of(given)}.values())
    if any(map(gpus_of, targets)):
        return (parse_target(given),)
    if len(kinds := sorted(set(map(architecture_of, targets)))) > 1:
        raise ValueError(f"one file serves one architecture, not {' and '.join(kinds)}")
    # Of two that a CPU can both run, the one that uses more of it. Equals keep their order.
    return tuple(sorted(targets, key=_capability, reverse=True))


def with_host(target: TargetLike, host: TargetLike) -> TargetLike:
    if isinstance(target, list | tuple):
        return [_options_of(one) | {"host": _options_of(host)} for one in target]
    return _options_of(target) | {"host": _options_of(host)}


def gpus_of(target: Target) -> tuple[str, ...]:
    """The architectures that get code, the oldest first. Kernels are planned for that one."""
    if target.kind.name != "cuda":
        return ()
    later = (key.removeprefix(_LATER_GPU) for key in target.keys if key.startswith(_LATER_GPU))
    return str(target.attrs["arch"]), *later


def host_of(target: Target) -> Target:
    """The CPU's part of a target."""
    return target if target.kind.name == "llvm" else target.host


def architecture_of(target: Target) -> str:
    return str(host_of(target).attrs["mtriple"]).split("-")[0]


def features_of(target: Target) -> tuple[str, ...]:
    """LLVM's names for all that the target's CPU, and its `mattr`, enable."""
    return tuple(sorted(map(str, codegen.llvm_get_cpu_features(host_of(target)))))


def thread_count_of(target: Target) -> int:
    """How many threads a CPU's kernels are planned, tuned and timed for."""
    return int(target.attrs.get("num-cores", 0)) or cores.default_count()


def machine_of(target: Target) -> Machine:
    cpu = str(host_of(target).attrs["mcpu"])
    machine = Machine(target.kind.name, architecture_of(target), cpu, features_of(target))
    if gpus := gpus_of(target):
        return replace(machine, gpu=gpus[0], later_gpus=gpus[1:], toolkit=cuda_toolkit.release())
    return machine


def baseline_of(target: Target) -> Target:
    """The oldest CPU of the target's architecture."""
    triple = str(host_of(target).attrs["mtriple"])
    cpu = _BASELINE_CPUS[architecture_of(target)]
    return Target({"kind": "llvm", "mtriple": triple, "mcpu": cpu})


def _capability(target: Target) -> tuple[bool, bool, int]:
    features = set(features_of(target))
    checked = features & {*cpu_features.CHECKED[architecture_of(target)], cpu_features.AMX}
    return "avx512f" in features, "avx2" in features, len(checked)


def _each_of(given: Sequence[Any]) -> list[Target]:
    if not given or any(isinstance(target, list | tuple) for target in given):
        raise ValueError(f"a list of targets holds one or more, and no list, unlike {given!r:.200}")
    return list(map(parse_target, given))


def _joined(given: Sequence[Any]) -> Target:
    targets = _each_of(given)
    if len(targets) == 1:
        return targets[0]
    if not any(map(gpus_of, targets)):
        raise ValueError(ONE_CPU_AT_A_TIME)
    if not all(map(gpus_of, targets)):
        raise ValueError(f"CPUs and GPUs cannot share a file, as in {given!r:.200}")
    first, *others = map(_without_gpus, targets)
    for other in others:
        if names := sorted(name for name in first | other if first.get(name) != other.get(name)):
            name = names[0]
            raise ValueError(
                "targets in one file may differ only in -arch, "
                f"but their {name} are {first.get(name)} and {other.get(name)}"
            )
    gpus = {gpu for target in targets for gpu in gpus_of(target)}
    oldest, *later = sorted(gpus, key=lambda gpu: (capability_of(gpu), gpu))
    keys = [*first["keys"], *(_LATER_GPU + gpu for gpu in later)]
    return parse_target(first | {"arch": oldest, "keys": keys})


def _without_gpus(target: Target) -> dict[str, Any]:
    options = _options_of(target)
    del options["arch"]
    return options | {"keys": [key for key in options["keys"] if not key.startswith(_LATER_GPU)]}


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
        kind, *flags = shlex.split(_SPACED_VALUE.sub(r"\1=", target))
        if not flags and kind in list_tags():
            return _options_of(Target(kind))
        flags = [flag for flag in flags if not _RELAY_FLAG.fullmatch(flag)]
        return dict(_flag(kind, flag) for flag in flags if kind in _KINDS) | {"kind": kind}
    except (ValueError, RecursionError) as error:
        cause = error if target.strip() else "it is empty"
        raise ValueError(f"invalid target {target!r:.200}: {cause}") from None


def _flag(kind: str, flag: str) -> tuple[str, Any]:
    name, _, text = flag.lstrip("-").partition("=")
    known = {**TargetKind.options_from_name(kind), FAST_MATH: "bool"}
    if not flag.startswith("-") or name not in known:
        raise ValueError(f"{flag!r} is not an option of {kind}, such as {_EXAMPLE_FLAGS[kind]}")
    if known[name] == "bool":
        return name, text.lower() not in ("0", "false")
    if known[name] == "int":
        return name, int(text)
    return name, text.split(",") if known[name].startswith("Array") else text


def _as_one(options: dict[str, Any]) -> dict[str, Any]:
    """A CPU is its own host, so the host's options count only where the target has none."""
    host = _options_of(options.pop("host", None) or "llvm")
    families = {str(side["mtriple"]).split("-")[0] for side in (options, host) if "mtriple" in side}
    if host.get("kind") != "llvm" or len(families) > 1:
        raise ValueError("the host of an llvm target is an llvm target of the same architecture")
    return host | options


def _with_cpu(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("kind") != "llvm" or "host" in options:
        raise ValueError("a host is an llvm target, with no host of its own")
    if options.get("num-cores", 0) < 0:
        raise ValueError(f"-num-cores cannot be {options['num-cores']}")
    if not all(str(name).startswith(("+", "-")) for name in options.get("mattr", ())):
        raise ValueError("each feature in -mattr starts with + or -, as in +avx2,-fma")
    system = str(codegen.llvm_get_system_triple())
    triple = str(options.get("mtriple", system))
    architecture = triple.split("-")[0]
    if not _TRIPLE.fullmatch(triple):
        raise ValueError(f"cannot build for {triple!r}: only for Linux on x86_64 and aarch64")
    is_native = system.startswith(architecture)
    default = _native_cpu(triple) if is_native else _BASELINE_CPUS[architecture]
    is_default = options.get("mcpu", "native") == "native"
    cpu = default if is_default else options["mcpu"]
    family = Target({"kind": "llvm", "mtriple": triple})
    known = [str(name) for name in codegen.llvm_get_cpu_archlist(family)]
    if cpu not in known:  # LLVM would build generic code without a word
        close = difflib.get_close_matches(str(cpu), known, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"unknown {architecture} CPU {cpu!r}{hint}")
    options = options | {"mtriple": triple, "mcpu": cpu}
    if is_native and is_default and (changes := _native_features(triple, cpu)):
        options["mattr"] = [*changes, *options.get("mattr", ())]
    return options


def _native_cpu(triple: str) -> str:
    """LLVM's name for this CPU. A virtual machine may pose as one of 32 bits."""
    cpu = str(codegen.llvm_get_system_cpu())
    is_32_bit = triple.startswith("x86_64") and "64bit" not in _named_features(triple, cpu)
    return "generic" if is_32_bit else cpu


def _native_features(triple: str, cpu: str) -> list[str]:
    """How this CPU differs from its name, if LLVM does not know it or a virtual machine lies."""
    named = _named_features(triple, cpu)
    lacking = cpu_features.lacking()
    more = cpu_features.CHECKED[triple.split("-")[0]] - lacking - named
    # A feature brings those that it builds on, and they come out last, with all that need them.
    fewer = lacking & _named_features(triple, cpu, *(f"+{name}" for name in sorted(more)))
    return [*(f"+{name}" for name in sorted(more)), *(f"-{name}" for name in sorted(fewer))]


@functools.cache
def _named_features(triple: str, cpu: str, *mattr: str) -> frozenset[str]:
    options = {"kind": "llvm", "mtriple": triple, "mcpu": cpu, "mattr": list(mattr)}
    return frozenset(features_of(Target(options)))


def _with_gpu(options: dict[str, Any]) -> dict[str, Any]:
    arch = options.get("arch", _TVM_DEFAULT_GPU)
    arch = (_local_gpu() or _DEFAULT_GPU) if arch == _TVM_DEFAULT_GPU else arch
    known = cuda_toolkit.architectures()  # with no nvcc, the build will ask for one
    if not _GPU_ARCHITECTURE.fullmatch(str(arch)) or (known and arch not in known):
        hint = f"choose from {', '.join(known)}" if known else "write it as in sm_90"
        raise ValueError(f"unknown GPU architecture {arch!r}: {hint}")
    for limit in ("max_num_threads", "max_threads_per_block"):
        if isinstance(options.get(limit), int) and options[limit] < _WARP:
            raise ValueError(f"{limit} must be at least a warp of {_WARP}, not {options[limit]}")
    # The host only launches kernels, so by default its code is for any CPU of this architecture.
    host = _options_of(options.get("host", "llvm"))
    family = str(host.get("mtriple", codegen.llvm_get_system_triple())).split("-")[0]
    host = _with_cpu({"mcpu": _BASELINE_CPUS.get(family)} | host)
    keys = [*options.get("keys", ("cuda", "gpu")), *[FAST_MATH] * bool(options.get(FAST_MATH))]
    others = {name: value for name, value in options.items() if name != FAST_MATH}
    return others | {"arch": arch, "host": host, "keys": list(dict.fromkeys(keys))}


def _local_gpu() -> str | None:
    gpu = tvm.cuda()
    return f"sm_{gpu.compute_version.replace('.', '')}" if gpu.exist else None
