"""From a kernel and its sizes to the `Plan` of one call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..compiler.source import support
from ..device import Device
from ..dims import Shape, by_name, ceil_div
from ..errors import InputError
from ..plan import Buffer, Plan
from ..problems.problem import Slot

if TYPE_CHECKING:
    from .kernel import Kernel


def plan_stages(kernel: "Kernel", device: Device, sizes: Shape) -> Plan:
    """Each launch, on the caller's arrays as they are and on the kernel's scratch."""
    plan = Plan(kernel, device, scratch=kernel.scratch_at(sizes))
    outputs = kernel.task.output_names(kernel.types) if kernel.zeroed else []
    for name in outputs if isinstance(kernel.zeroed, bool) else kernel.zeroed:
        if name not in (*outputs, *plan.scratch):
            raise InputError(
                f"zeroed names `{name}`, but the outputs and scratch arrays are "
                f"{', '.join([*outputs, *plan.scratch])}."
            )
        plan.cleared.append(plan.scratch.get(name, Buffer(name)))
    plan.watched = plan.scratch.keys() - {buffer.name for buffer in plan.cleared}
    for stage in kernel.stages:
        for role, parameter in zip(stage.binding.roles, stage.binding.parameters, strict=True):
            if parameter.tensor_map and role in plan.scratch:
                parameter.tensor_map.check(plan.scratch[role].shape)
            if parameter.tensor_map or parameter.is_indirect:
                plan.watched.discard(role)  # The simulator cannot watch it through those.
        args = stage.binding.arguments(by_name(sizes) | plan.scratch, stage.params)
        plan.launch(stage.program, stage.grid(sizes), stage.block, args, stage.shared_at(sizes))
    return plan


def plan_product(kernel: "Kernel", device: Device, slots: Sequence[Slot]) -> Plan:
    """Of a plain product. A matrix that lies by columns goes through a row-major copy."""
    a, b, c = slots
    if kernel.may_transpose and (a.by_columns or b.by_columns):
        turned = _turned(b), _turned(a), _turned(c)  # Cᵀ = Bᵀ · Aᵀ
        if _copied(*turned) < _copied(a, b, c):
            a, b, c = turned
    plan = Plan(kernel, device)
    A, B = (
        _transpose(plan, x.stored, plan.empty(x.shape, x.dtype)) if x.by_columns else x.stored
        for x in (a, b)
    )
    C = plan.zeros(c.shape, c.dtype) if c.by_columns else c.stored
    kernel.add_launches(plan, A, B, C)
    if c.by_columns:
        _transpose(plan, C, c.stored)
    return plan


def _turned(slot: Slot) -> Slot:
    """Its transpose, over the same memory. A vector lies by rows either way."""
    return slot._replace(
        shape=slot.shape[::-1], by_columns=not slot.by_columns and 1 not in slot.shape
    )


def _copied(*slots: Slot) -> int:
    return sum(slot.stored.size for slot in slots if slot.by_columns)


def _transpose(plan: Plan, source: Buffer, target: Buffer) -> Buffer:
    """For dense floats. CuPy's own copy would read one sector for each float."""
    rows, cols = source.shape
    grid = (ceil_div(rows, 64) * ceil_div(cols, 64),)
    plan.launch(support("transpose.cu", "transpose"), grid, (32, 8), (source, target, rows, cols))
    return target
