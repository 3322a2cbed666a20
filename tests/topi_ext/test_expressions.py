"""The helpers that formulas are rewritten with."""

import os
import subprocess
import sys

FAILING_REWRITES = """
import contextlib
from tvm import ir, te
from topi_ext.language.expressions import mapped

x, picks = te.placeholder((5, 8)), te.placeholder((3,), "int64")

def refusing(read):
    if read.args[0].same_as(x):
        raise TypeError("refused")
    return read.args[0](*read.args[1:])

for _ in range(50):
    with contextlib.suppress(TypeError):
        mapped(te.compute((3, 8), lambda i, c: x[picks[i], c]).op.body[0], (ir.Call, refusing))
        raise SystemExit("the error was lost")
"""


def test_an_error_in_a_rewrite_leaves_the_heap_whole():
    strict = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    subprocess.run([sys.executable, "-c", FAILING_REWRITES], env=os.environ | strict, check=True)
