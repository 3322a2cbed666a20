"""Asking another machine's CPU what it lacks, through a library that any such CPU can run."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import tirx
from tvm.target import Target

from schedules import codegen
from schedules.host import cpu_features
from schedules.targets import architecture_of, baseline_of
from topi_ext.language.sizes import as_index


def lacking(target: Target, load: Callable[[bytes], Any], device: Any) -> frozenset[str]:
    """`load` and `device` are those of a machine with the target's architecture."""
    answer = tvm.runtime.tensor(np.zeros(1, np.uint64), device)
    load(_library(str(baseline_of(target))))["ask"](answer)
    return cpu_features.named_by(architecture_of(target), int(answer.numpy()[0]))


@functools.cache
def _library(baseline: str) -> bytes:
    answer = tirx.decl_buffer([as_index(1)], "uint64", layout=None)
    body = tirx.BufferStore(answer, tirx.call_extern("uint64", "topi_cpu_lacking"), [as_index(0)])
    function = {"ask": tirx.PrimFunc([answer], body)}
    return codegen.link_with_runtime(function, Target(baseline), codegen.standing_pool(1))
