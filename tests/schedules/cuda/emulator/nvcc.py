"""Stands in for nvcc: compiles kernels.cu for the CPU, and writes the library's path as the fatbin.

Run as `nvcc.py FOLDER FLAG... -- NVCC_ARGUMENT...`, with FOLDER for libraries and FLAGs for g++.
"""

import hashlib
import re
import subprocess
import sys
from pathlib import Path


def for_the_cpu(source):
    """The kernels as generated, but for the types of coroutines and of their local arrays."""
    kernels = re.findall(r'^extern "C" __global__ void [^\n]*\{$.*?^\}$', source, re.M | re.S)
    lines = [
        '#include "device.h"',
        *re.findall(r"^ *using u(?:int|char|short) = .*;$", source, re.M),
    ]
    for kernel in kernels:
        name = re.search(r"(\w+)\((?!\d)", kernel)[1]
        kernel = re.sub(
            r"(?m)^( *)alignas\(\d+\) (.+) (\w+)\[(\d+)\];", r"\1Local<\2, \4> \3;", kernel
        )
        result = "Thread" if "__syncthreads" in kernel else "void"
        lines += [
            kernel.replace('extern "C" __global__ void', f"static {result}"),
            f"EXPORT({name})",
        ]
    return "\n".join(lines)


def main(folder, *arguments):
    flags, source = arguments[: arguments.index("--")], for_the_cpu(Path("kernels.cu").read_text())
    library = Path(folder, f"{hashlib.sha256(source.encode()).hexdigest()[:20]}.so")
    if not library.exists():
        command = ["g++", "-std=c++20", "-w", "-shared", "-fPIC", "-fno-strict-aliasing", *flags]
        command += [f"-I{Path(__file__).parent}", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
    Path(arguments[arguments.index("-o") + 1]).write_bytes(bytes(library) + b"\0")


if __name__ == "__main__":
    main(*sys.argv[1:])
