"""Call a kernel on a program's own arrays: a product's matrices, or a task's arrays by name."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..dims import Dims, Shape, check_dims, check_product
from ..elements import FLOAT, Array, is_float
from ..errors import InputError, spell_sizes
from ..plan import Buffer, Number, Numbers, Plan, Run
from ..problems.problem import Slot
from ..runtime import tensors
from ..runtime.backend import Backend
from ..runtime.layout import HOST, Layout
from ..runtime.owners import Owner, owner_of
from .call import MOST_PREPARED, Call, recall
from .planning import plan_product

if TYPE_CHECKING:
    from .kernel import Kernel


def _fits(slot: Slot, layout: Layout, device: int) -> bool:
    is_dense = layout.by_columns if slot.by_columns else layout.by_rows
    return is_dense and slot.holds(layout.dtype) and layout.device == device


def _setting(kernel: "Kernel", owner: Owner) -> tuple[object, ...]:
    """What else a kept call depends on. A reader may assign to a kernel's launch shape."""
    return owner.device(), kernel.block, kernel.tile, kernel.shared


def key_of(kernel: "Kernel", owner: Owner, sizes: Shape, arrays: Sequence[Array]) -> Hashable:
    """Checking a call takes longer than a small launch, so one with a known key is not checked."""
    for size in sizes:
        if type(size) is not int and type(size) is not float:  # An array's value may change.
            return None
    forms = owner.forms(arrays)
    return forms and (kernel, sizes, forms, _setting(kernel, owner))


def repeat(
    key: Hashable,
    owner: Owner,
    arrays: Sequence[Array],
    stream: object,
    numbers: Numbers | None = None,
    keeps_outcome: bool = True,
) -> Run | None:
    """None if the call must go the whole way."""
    if not (call := recall(key)):
        return None
    at, numbers = owner.addresses(arrays, call.written), numbers or call.numbers
    if stream is None:
        return call.launch(owner, at, numbers, keeps_outcome)
    with owner.on(stream, *arrays):
        return call.launch(owner, at, numbers, keeps_outcome)


# A product


def call_product(
    kernel: "Kernel", backend: Backend, A: Array, B: Array, C: Array, sizes: Shape, stream: object
) -> Run:
    owner = owner_of(backend, A, B, C)
    key = key_of(kernel, owner, sizes, (A, B, C))
    if run := repeat(key, owner, (A, B, C), stream):
        return run
    M, K, N = dims = check_dims(sizes)
    with owner.on(stream, A, B, C):
        A, B = _as_matrix(owner, "A", A, M, K), _as_matrix(owner, "B", B, K, N)
        return multiply(kernel, owner, A, B, _as_matrix(owner, "C", C, M, N), dims, key)


def _as_matrix(owner: Owner, name: str, value: Array, rows: int, cols: int) -> Array:
    """A rows × cols view of a matrix or a flat buffer."""
    xp = owner.xp
    if not isinstance(value, xp.ndarray):
        if not tensors.is_tensor(value):
            raise InputError(
                f"{name} must be a {xp.__name__} array (use lk.xp.asarray, or lk.sgemm), "
                f"not {type(value).__module__}.{type(value).__name__}."
            )
        if xp is not np and value.is_cpu:
            raise InputError(f"{name} is a tensor on the CPU. Pass {name}.cuda().")
    array = owner.take(name, value, is_written=name == "C")
    if array.shape == (rows, cols):
        return array
    shape = tuple(array.shape)
    if len(shape) > 2:
        raise InputError(
            f"{name} has a batch dimension: its shape is {shape}, but M, K, N say ({rows}, {cols})."
        )
    if (size := int(np.prod(shape))) < rows * cols:
        raise InputError(
            f"{name} is too small: it has {size:,} elements, and {rows} × {cols} needs "
            f"{rows * cols:,}."
        )
    if len(shape) == 1:
        return array[: rows * cols].reshape(rows, cols)
    if shape[1:] == (cols,):
        return array[:rows]
    raise InputError(f"{name} has shape {shape}, but M, K, N say ({rows}, {cols}).")


def multiply(
    kernel: "Kernel",
    owner: Owner,
    A: Array,
    B: Array,
    C: Array,
    dims: Dims,
    key: Hashable,
    keeps_outcome: bool = True,
) -> Run:
    """C = A · B, for matrices that the owner has taken, of any strides and real type."""
    layouts = owner.layout(A), owner.layout(B), owner.layout(C)
    if not is_float(layouts[2].dtype) and kernel.precision != "integer":
        raise InputError(f"C must be a floating-point array, not {layouts[2].dtype}.")
    if 0 in dims:
        C[...] = 0
        return Run(Plan(kernel, owner.backend.device))
    prepare = prepare_product if owner.xp is not np else prepare_product.__wrapped__
    call = prepare(kernel, owner, dims, layouts, _setting(kernel, owner))
    call.remember(key)
    return call.run(owner, (A, B, C), call.numbers, keeps_outcome)


@functools.lru_cache(maxsize=MOST_PREPARED)
def prepare_product(
    kernel: "Kernel",
    owner: Owner,
    dims: Dims,
    layouts: tuple[Layout, Layout, Layout],
    setting: tuple[object, ...],
) -> Call:
    backend, device = owner.backend, owner.device()
    kernel.check_backend(backend)
    if backend.name == "sim":
        check_product(dims)
    slots, numbers = kernel.task.matrix_slots(kernel, dims)
    if kernel.is_plain:  # Its plan transposes floats faster than a library's copy would.
        dtype = kernel.input_dtype(layouts[0].dtype, layouts[1].dtype)
        slots = [slot if slot.is_written else slot._replace(dtype=dtype) for slot in slots]
        for index, layout in enumerate(layouts):
            if layout.by_columns > layout.by_rows and layout.dtype == slots[index].dtype == FLOAT:
                slots[index] = slots[index]._replace(by_columns=True)
        plan = plan_product(kernel, backend.device, slots)
    else:
        plan = kernel.resolve(dims, backend.device)
        _clear_addend(kernel, plan, slots[2])
    fits = [_fits(slot, layout, device) for slot, layout in zip(slots, layouts, strict=True)]
    return Call(backend, plan, slots, fits, numbers)


def _clear_addend(kernel: "Kernel", plan: Plan, result: Slot) -> None:
    """A call wants the product alone, from a kernel that adds beta · C to it. 0 · NaN is not 0."""
    if result.name == "D":
        plan.scratch["C"] = Buffer("C", result.stored.shape, np.dtype(kernel.types["C"].dtype))
        plan.cleared.append(plan.scratch["C"])
    elif "beta" in kernel.types:
        plan.cleared.append(Buffer("C"))


# A task


def call_by_names(
    kernel: "Kernel", backend: Backend, given: Mapping[str, object], stream: object
) -> Run:
    task, (wanted, idle, array_names, number_parameters) = kernel.task, _names(kernel)
    if given.keys() != wanted.keys():
        missing = ", ".join(name for name in wanted if name not in given)
        unknown = ", ".join(name for name in given if name not in wanted and name not in idle)
        if missing or unknown:
            fault = f"This call lacks {missing}." if missing else f"It takes no {unknown}."
            form = f"k({'=…, '.join(wanted)}=…)"
            raise InputError(f"{kernel.name} is called by its task's names, as {form}. {fault}")
    given = {**idle, **given} if idle else given
    numbers = {number.name: number.checked(given[number.name]) for number in number_parameters}
    values = [given[name] for name in array_names]
    owner = owner_of(backend, *values)
    key = key_of(kernel, owner, tuple([given[name] for name in task.names]), values)
    if run := repeat(key, owner, values, stream, numbers):
        return run

    sizes = task.sizes({name: given[name] for name in task.names})
    written, arrays = task.output_names(kernel.types), []
    with owner.on(stream, *values):
        for name, value in zip(array_names, values, strict=True):
            if not hasattr(value, "shape") or isinstance(value, np.generic):
                raise InputError(
                    f"{name} must be an array or a tensor, not {type(value).__name__}."
                )
            arrays.append(owner.take(name, value, name in written))
        prepare = prepare_task if owner.xp is not np else prepare_task.__wrapped__
        layouts = tuple(map(owner.layout, arrays))
        call = prepare(kernel, owner, sizes, layouts, _setting(kernel, owner))
        call.remember(key)
        return call.run(owner, arrays, numbers)


@functools.lru_cache(maxsize=64)
def _names(kernel: "Kernel") -> tuple[dict[str, None], Numbers, list[str], list[Number]]:
    """What a call must give; the sizes that it may leave out; the kernel's arrays and numbers."""
    types = kernel.types
    arrays = [name for name in types if types[name].is_pointer]
    numbers = [types[name].number(name) for name in types if name not in arrays]
    return dict.fromkeys(kernel.task.call_names(types)), kernel.task.idle_sizes(), arrays, numbers


@functools.lru_cache(maxsize=MOST_PREPARED)
def prepare_task(
    kernel: "Kernel",
    owner: Owner,
    sizes: Shape,
    layouts: tuple[Layout, ...],
    setting: tuple[object, ...],
) -> Call:
    kernel.check_backend(owner.backend)
    plan = kernel.resolve(sizes, owner.backend.device)
    slots = kernel.task.slots(kernel.types, sizes)
    on_gpu = [slot.name for slot, x in zip(slots, layouts, strict=True) if x.device != HOST]
    for slot, layout in zip(slots, layouts, strict=True):
        name = slot.name
        if not slot.holds(layout.dtype):
            raise InputError(f"{name} must hold {slot.dtype}, not {layout.dtype}.")
        if (layout.shape or (1,)) != slot.shape:
            raise InputError(
                f"With {spell_sizes(sizes)}, {name} must have the shape {slot.shape}, not "
                f"{layout.shape}."
            )
        if on_gpu and layout.device == HOST:
            raise InputError(f"{name} is on the CPU, and {on_gpu[0]} on the GPU. Move one of them.")
    fits = [_fits(slot, x, owner.device()) for slot, x in zip(slots, layouts, strict=True)]
    kernel.check_maps({slot.name: slot.shape for slot in slots})
    return Call(owner.backend, plan, slots, fits, {})
