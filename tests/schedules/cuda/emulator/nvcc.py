"""Stands in for nvcc: compiles kernels.cu for the CPU, and writes the library's path as the fatbin.

Run as `nvcc.py FOLDER FLAG... -- NVCC_ARGUMENT...`, with FLAGs for g++. FOLDER holds the
libraries, and `device.h` precompiled with those flags.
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
        name, parameters = re.search(r"(\w+)\((?!\d)(.*)\) \{", kernel).groups()
        kernel = re.sub(
            r"(?m)^( *)alignas\(\d+\) (.+) (\w+)\[(\d+)\];", r"\1Local<\2, \4> \3;", kernel
        )
        has_barriers = bool(re.search("__syncthreads|__shfl|topi_(swap|copy|ldmatrix|mma)", kernel))
        result = "Thread" if has_barriers else "void"
        lines.append(kernel.replace('extern "C" __global__ void', f"static {result}"))
        lines.append(exported(name, parameters, has_barriers))
    return "\n".join(lines)


def exported(name, parameters, has_barriers):
    """The `Kernel` of launch.h by which the driver calls it."""
    types = re.findall(r" *(.+?)(?: __restrict__)? \w+(?:,|$)", parameters)
    described = "".join(f"{{sizeof({kind}), {int('*' in kind)}}}, " for kind in types)
    arguments = ", ".join(f"*({kind}*)&words[{place}]" for place, kind in enumerate(types))
    call = f"{name}({arguments})" + (".handle.address()" if has_barriers else ", nullptr")
    return f"""
[[gnu::no_sanitize("address", "undefined")]]
static void* start_{name}(const uint64_t* words) {{ return {call}; }}
static const Parameter parameters_{name}[] = {{{described}{{}}}};
extern "C" const Kernel kernel_{name} = {{start_{name}, parameters_{name}}};"""


def main(folder, *arguments):
    flags, source = arguments[: arguments.index("--")], for_the_cpu(Path("kernels.cu").read_text())
    library = Path(folder, f"{hashlib.sha256(source.encode()).hexdigest()[:20]}.so")
    if not library.exists():
        # The process has the standard libraries already, and reading them is slow.
        command = ["g++", *flags, f"-I{folder}", f"-I{Path(__file__).parent}", "-pipe"]
        command += ["-shared", "-nostdlib", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
    Path(arguments[arguments.index("-o") + 1]).write_bytes(bytes(library) + b"\0")


if __name__ == "__main__":
    main(*sys.argv[1:])
