"""A kernel that cannot get its working memory raises `MemoryError`.

TVM's allocator throws a C++ exception, which nothing catches in a parallel loop, so the process
would abort. The generated code already returns an error for a null pointer.
"""

from tvm import tirx
from tvm.ir import Call, Expr, Op, StringImm

from topi_ext.language.expressions import mapped

NEVER_THROWS = "topi_ext.never_throws"  # a function's attribute: it runs on our own runtime

_ALLOCATE = Op.get("tirx.TVMBackendAllocWorkspace")
_KIND = "MemoryError"
_MESSAGE = "a kernel cannot allocate its working memory"
# TIR cannot catch an exception.
_TRY_ALLOCATE = f"""
@kind = private constant [{len(_KIND) + 1} x i8] c"{_KIND}\\00"
@message = private constant [{len(_MESSAGE) + 1} x i8] c"{_MESSAGE}\\00"
declare ptr @TVMBackendAllocWorkspace(i32, i32, i64, i32, i32)
declare void @TVMFFIErrorSetRaisedFromCStr(ptr, ptr)
declare i32 @__gxx_personality_v0(...)
declare ptr @__cxa_begin_catch(ptr)
declare void @__cxa_end_catch()

define ptr @topi_ext_try_allocate(i32 %device, i32 %index, i64 %size, i32 %type, i32 %bits)
    alwaysinline personality ptr @__gxx_personality_v0 {{
  %memory = invoke ptr @TVMBackendAllocWorkspace(
      i32 %device, i32 %index, i64 %size, i32 %type, i32 %bits) to label %got unwind label %failed
got:
  ret ptr %memory
failed:
  %landing = landingpad {{ ptr, i32 }} catch ptr null
  %exception = extractvalue {{ ptr, i32 }} %landing, 0
  call ptr @__cxa_begin_catch(ptr %exception)
  call void @__cxa_end_catch()
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @kind, ptr @message)
  ret ptr null
}}
"""


@tirx.transform.prim_func_pass(opt_level=0)
def catch_failed_allocations(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """For host code, after `LowerTVMBuiltin` has written the allocations."""

    def on_call(call: Call) -> Expr:
        if not call.op.same_as(_ALLOCATE):
            return call
        return tirx.call_extern(call.ty, "topi_ext_try_allocate", *call.args)

    if func.attrs.get(NEVER_THROWS, False):
        return func
    body = mapped(func.body, (Call, on_call))
    if body.same_as(func.body):
        return func
    return func.with_body(tirx.AttrStmt(0, "pragma_import_llvm", StringImm(_TRY_ALLOCATE), body))
