"""The GPU's instructions that TVM has no words for: functions for nvcc, and their calls."""

from tvm import tirx
from tvm.ir import Expr

from schedules.instructions import TENSOR_CORES, Instruction
from schedules.kernel.code import Code
from topi_ext.language.sizes import Size

CHUNK_BYTES = 16  # a thread's widest access, and a row of `ldmatrix`
CHUNK_WORDS = CHUNK_BYTES // 4

_ANY_GPU = r"""
#define TOPI_INLINE static __device__ __forceinline__

TOPI_INLINE unsigned short topi_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
TOPI_INLINE float topi_from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
TOPI_INLINE float topi_exp(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
  return power;
}
TOPI_INLINE float topi_swap(float value, int bit) { return __shfl_xor_sync(~0u, value, bit); }
TOPI_INLINE void topi_move(void* to, const void* from, int bytes) {
  if (bytes == 16) *(uint4*)to = *(const uint4*)from;
  if (bytes == 8) *(uint2*)to = *(const uint2*)from;
  if (bytes == 4) *(unsigned*)to = *(const unsigned*)from;
}
"""
_STAGING = r"""
TOPI_INLINE unsigned topi_shared(const void* p) { return __cvta_generic_to_shared(p); }
TOPI_INLINE void topi_copy(void* to, const void* from, bool exists, unsigned fill) {
  if (fill && !exists) {
    *(uint4*)to = make_uint4(fill, fill, fill, fill);
  } else {  // what it does not read, it fills with zeros
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(topi_shared(to)), "l"(from), "r"(exists ? 16 : 0) : "memory");
  }
}
TOPI_INLINE void topi_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
TOPI_INLINE void topi_await(int pending) {
  if (pending == 0) asm volatile("cp.async.wait_group 0;" ::: "memory");
  if (pending == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
  if (pending >= 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
}
"""
_LOAD = r"""
TOPI_INLINE void topi_ldmatrix{name}(unsigned* r, const void* row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{flag}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(topi_shared(row)) : "memory");
}}
"""
_MULTIPLY = r"""
TOPI_INLINE void {function}({total}* c, const unsigned* a, const unsigned* b) {{
  asm volatile("{name} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : "+{kind}"(c[0]), "+{kind}"(c[1]), "+{kind}"(c[2]), "+{kind}"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}}
"""
MOST_PENDING = 2  # groups of copies that `await_copies` can leave in flight


def _multiplier(row: Instruction) -> str:
    total, kind = ("int", "r") if row.types and row.types.total == "int32" else ("float", "f")
    return _MULTIPLY.format(function=row.intrinsic, name=row.name, total=total, kind=kind)


HEADER = "".join(
    [
        _ANY_GPU,
        _STAGING,
        _LOAD.format(name="", flag=""),
        _LOAD.format(name="_trans", flag=".trans"),
        *map(_multiplier, TENSOR_CORES),
    ]
)


def address(buffer: tirx.Buffer, index: Size) -> Expr:
    return tirx.address_of(tirx.BufferLoad(buffer, [index]))


def _run(code: Code, name: str | None, *args: Expr | int) -> None:
    code.add(tirx.Evaluate(tirx.call_extern("void", name, *args)))


def copy(code: Code, shared: Expr, source: Expr, exists: Expr, fill: int) -> None:
    """Start to copy a chunk. If it does not exist, each of its words is `fill`."""
    _run(code, "topi_copy", shared, source, exists, tirx.const(fill, "uint32"))


def commit_copies(code: Code) -> None:
    _run(code, "topi_commit")


def await_copies(code: Code, pending: int) -> None:
    """This thread's own, but for the last groups that it committed."""
    assert pending <= MOST_PENDING
    _run(code, "topi_await", pending)


def move(code: Code, to: Expr, source: Expr, count: int) -> None:
    """4, 8 or 16 bytes, in one aligned access."""
    _run(code, "topi_move", to, source, count)


def load_fragments(code: Code, registers: Expr, row: Expr, transposes: bool = False) -> None:
    """Four matrices of eight chunks. Each lane gives one chunk, and gets a word of each matrix."""
    _run(code, "topi_ldmatrix" + "_trans" * transposes, registers, row)


def multiply(code: Code, row: Instruction, totals: Expr, left: Expr, right: Expr) -> None:
    """16 rows of two chunks, times 8 columns. A lane has 4 totals, and 4 and 2 words of those."""
    _run(code, row.intrinsic, totals, left, right)


def swapped(code: Code, value: Expr, bit: int) -> Expr:
    """The value of the lane whose number differs in that bit."""
    return code.named(tirx.call_extern("float32", "topi_swap", value, bit))


def quick_exp(x: Expr) -> Expr:
    return tirx.call_pure_extern("float32", "topi_exp", x)
