"""Every private or experimental name that we use from PyTorch: where a new release breaks us."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import torch

# Each is imported when first asked for, since Dynamo and SymPy take seconds to load.
_MODULES = {
    "torch": ("_assert", "_check"),
    "torch._C": (
        *("BufferDict", "DisableTorchFunction", "Graph", "ModuleDict", "ParameterDict", "Value"),
        *("_jit_interpret_graph", "_jit_pass_inline", "parse_schema"),
    ),
    "torch._decomp": ("_core_aten_decompositions_post_autograd", "get_decompositions"),
    "torch._dispatch.python": ("enable_python_dispatcher",),
    "torch._dynamo.backends.common": ("aot_autograd",),
    "torch._dynamo.source": ("ConstantSource",),
    "torch._functorch.partitioners": ("default_partition",),
    "torch._guards": ("TracingContext", "detect_fake_mode"),
    "torch._library.fake_impl": ("FakeImplCtx",),
    "torch._ops": ("HigherOrderOperator", "OpOverload"),
    "torch._subclasses.fake_tensor": (
        *("DataDependentOutputException", "DynamicOutputShapeException"),
        *("FakeTensor", "FakeTensorMode", "UnsupportedOperatorException"),
    ),
    "torch.export.dynamic_shapes": ("_check_dynamic_shapes", "_tree_map_with_path"),
    "torch.fx.experimental.proxy_tensor": ("get_proxy_mode", "make_fx"),
    "torch.fx.experimental.symbolic_shapes": (
        *("DimDynamic", "GuardOnDataDependentSymNode", "ShapeEnv", "statically_known_true"),
    ),
    "torch.nn.modules.batchnorm": ("_BatchNorm",),
    "torch.overrides": ("_pop_mode_temporarily",),
    "torch.utils": ("_pytree",),
    "torch.utils._python_dispatch": ("TorchDispatchMode", "_disable_current_modes"),
    "torch.utils._pytree": ("tree_leaves", "tree_map_only"),
    "torch.utils._sympy.functions": ("FloorDiv",),
    "torch.utils._sympy.numbers": ("int_oo",),
    "torch.utils._sympy.printers": ("PythonPrinter",),
    "torch.utils._sympy.value_ranges": ("ValueRanges", "bound_sympy"),
}
# Ours are PyTorch's names with no underscore in front.
_ORIGINS = {
    "assert_" if name == "_assert" else name.removeprefix("_"): (module, name)
    for module, names in _MODULES.items()
    for name in names
}

FAKE_TENSOR_LOG = "torch._subclasses.fake_tensor"


def __getattr__(name: str) -> Any:
    if name not in _ORIGINS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, theirs = _ORIGINS[name]
    return getattr(importlib.import_module(module), theirs)


def schema_of(operator: Any) -> Any:
    return operator._schema


def overload_name(operator: Any) -> str:
    return str(operator._overloadname)


def is_composite(operator: Any) -> bool:
    """Whether PyTorch defines `operator` by others."""
    return bool(operator._can_decompose())


def has_fake_kernel(operator: Any) -> bool:
    """Whether a trace can tell its results' shapes. A `custom_op` has one that may only raise."""
    from torch._library import custom_ops, simple_registry

    if definition := custom_ops._maybe_get_opdef(operator):
        return definition._abstract_fn is not None
    keys = torch._C.DispatchKey.Meta, torch._C.DispatchKey.CompositeImplicitAutograd
    has_kernel = any(map(operator.has_kernel_for_dispatch_key, keys))
    return has_kernel or simple_registry.singleton.find(operator._name).fake_impl.kernel is not None


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Inside an operator's kernel, which PyTorch runs with autograd shut out."""
    keys = torch._C.DispatchKey
    with contextlib.ExitStack() as stack:
        for key in (keys.AutogradFunctionality, keys.ADInplaceOrView):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        stack.enter_context(torch.enable_grad())
        yield


def is_view(tensor: torch.Tensor) -> bool:
    return bool(tensor._is_view())


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the elements are known to fill their memory, in some order of the axes."""
    common = torch._prims_common
    test = getattr(common, "is_non_overlapping_and_dense_or_false", None)
    return bool((test or common.is_non_overlapping_and_dense)(tensor))


def example_sizes(shape_env: Any) -> dict[Any, Any]:
    """Each input's symbol, and its value in the example."""
    name = "backed_var_to_val" if hasattr(shape_env, "backed_var_to_val") else "var_to_val"
    sizes: dict[Any, Any] = getattr(shape_env, name)
    return sizes


def sizes_may_be_0_or_1() -> Any:
    """A context in which tracing takes no symbolic size to be at least 2."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)


@contextlib.contextmanager
def without_stack_traces() -> Iterator[None]:
    """Tracing notes each node's Python stack, which we never read. Before 2.12 it always does."""
    config = vars(importlib.import_module("torch.fx.config"))
    before = config.get("do_not_emit_stack_traces", False)
    config["do_not_emit_stack_traces"] = True
    try:
        yield
    finally:
        config["do_not_emit_stack_traces"] = before


def is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def flat_inputs(program: Any, args: Any, kwargs: Any) -> Any:
    """What an exported program's graph takes: its weights, then these."""
    # Its own `_graph_module_flat_inputs` fails on a named tuple.
    leaves = iter(program._get_flat_args_with_check(args, kwargs)[0])
    weights = {**program.constants, **program.state_dict}
    specs = program.graph_signature.input_specs
    return [next(leaves) if s.kind.name == "USER_INPUT" else weights[s.target] for s in specs]


def saved_guards(program: Any) -> Any:
    """What an exported program requires of its inputs' sizes, as lines of Python."""
    return program._guards_code


def forget_export_buffer_hook() -> None:
    """Removes the hook that export registers for one trace, and would itself remove after it."""
    hooks = torch.nn.modules.module._global_buffer_registration_hooks
    for key, hook in list(hooks.items()):
        if getattr(hook, "__name__", "") == "_map_assigned_buffer_to_proxy":
            del hooks[key]


def parameters_of(module: torch.nn.Module) -> dict[str, Any]:
    """The module's own table, as the next two are: a change to it skips the module's checks."""
    table: dict[str, Any] = module._parameters
    return table


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    table: dict[str, Any] = module._buffers
    return table


def children_of(module: torch.nn.Module) -> dict[str, Any]:
    table: dict[str, Any] = module._modules
    return table


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def undo_compile(module: torch.nn.Module) -> None:
    """Makes `module` run what `torch.compile` or its own `compile` was given."""
    vars(module).pop("_compiled_call_impl", None)
    if (original := module._modules.get("_orig_mod")) is not None:
        vars(module)["forward"] = original.__call__


def script_object(script: torch.jit.ScriptModule) -> Any:
    return script._c


def script_method(script_object: Any, name: str) -> Any:
    return script_object._get_method(name)


def quantized_decomposed() -> Any:
    """The operators of the PT2E flow, which importing this module registers."""
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    return torch.ops.quantized_decomposed


def script_class_name(value: Any) -> str:
    return str(value._type().name())


def script_attributes(script: Any) -> list[str]:
    """The names of a scripted module's attributes, but for its children."""
    return list(torch._C.ConcreteModuleType.from_jit_type(script._type()).get_attributes())
