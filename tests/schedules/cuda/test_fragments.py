"""The emulator's layouts of fragments, against those in NVIDIA's CuTe headers.

A layout that was wrong in both a kernel and the emulator would pass every other test.
"""

import ast
import ctypes
import importlib.metadata
import re
import subprocess

import pytest

from tests.schedules.cuda.machines import EMULATOR

ATOMS = "cutlass_library/source/include/cute/atom"
ROWS = {
    "SM80_16x8x8_F32TF32TF32F32_TN": 1,
    "SM80_16x8x16_F32F16F16F32_TN": 2,
    "SM80_16x8x16_F32BF16BF16F32_TN": 2,
    "SM80_16x8x32_S32U8S8S32_TN": 4,
    "SM80_16x8x32_S32S8S8S32_TN": 4,
}


class Place(ctypes.Structure):
    _fields_ = (("row", ctypes.c_int), ("column", ctypes.c_int))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    path = tmp_path_factory.mktemp("fragments") / "fragments.so"
    command = ["g++", "-w", "-shared", "-fPIC", "-x", "c++", EMULATOR / "fragments.h", "-o", path]
    subprocess.run(command, check=True)
    library = ctypes.CDLL(path)

    def place(name, *arguments):
        function = getattr(library, name)
        function.restype = Place
        found = function(*arguments)
        return found.row, found.column

    return place


def layout(file, atom, name):
    """As a function of a thread and the number of one of its values."""
    text = (
        importlib.metadata.distribution("nvidia-cutlass").locate_file(f"{ATOMS}/{file}").read_text()
    )
    while True:
        base, body = re.search(
            rf"struct \w+_Traits<{atom}>\s*(?::\s*\w+<(\w+)>)?\s*\{{(.*?)\}};", text, re.S
        ).groups()
        if found := re.search(rf"using {name} = (.*?);", body, re.S):
            break
        atom = base
    written = found[1]
    if not written.startswith("Layout"):
        written = re.search(rf"using {written}\s*= (.*?);", text, re.S)[1]
    nested = re.sub(r"[A-Za-z_\s]", "", written).replace("<", "(").replace(">", ")")
    shapes, strides = ast.literal_eval(nested)
    return lambda *at: sum(map(offset, at, shapes, strides))


def offset(index, shape, stride):
    """CuTe's first mode varies fastest."""
    total = 0
    for size, step in zip(
        *((x,) if isinstance(x, int) else x for x in (shape, stride)), strict=True
    ):
        index, digit = divmod(index, size)
        total += digit * step
    assert index == 0
    return total


@pytest.mark.parametrize(("atom", "terms"), ROWS.items())
def test_mma(ours, atom, terms):
    a, b, c = (layout("mma_traits_sm80.hpp", atom, f"{side}Layout") for side in "ABC")
    for lane in range(32):
        for i in range(4 * terms):
            assert ours("place_in_a", terms, lane, i) == divmod(a(lane, i), 16)[::-1]
        for i in range(2 * terms):
            assert ours("place_in_b", terms, lane, i) == divmod(b(lane, i), 8)
        for i in range(4):
            assert ours("place_in_c", terms, lane, i) == divmod(c(lane, i), 16)[::-1]


@pytest.mark.parametrize(
    ("atom", "is_transposed"), [("SM75_U32x4_LDSM_N", 0), ("SM75_U16x8_LDSM_T", 1)]
)
def test_ldmatrix(ours, atom, is_transposed):
    given, taken = (
        layout("copy_traits_sm75.hpp", atom, f"{side}Layout") for side in ("Src", "Dst")
    )
    for lane in range(32):
        for i in range(8):
            row, column = ours("place_loaded", is_transposed, lane, i)
            assert given(row, 16 * column) == taken(lane, 16 * i)
