"""Cut a kernel into basic blocks, and order them so that threads reconverge.

The executor always runs the earliest basic block that any thread is waiting at. With them in
topological order, and each loop's kept together, threads that took different paths meet again at
the first one that their paths share.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..errors import NotSimulated
from .parser import Address, Instruction, Register

JUMPS = ("bra", "brx", "ret", "exit")
BARRIERS = ("bar", "barrier")
OF_WHOLE_WARPS = ("wmma", "mma", "ldmatrix", "stmatrix", "movmatrix")  # These have no mask.
COLLECTIVES = ("shfl", "vote", "match", "redux", "elect", *OF_WHOLE_WARPS)
OF_WARPGROUPS = ("wgmma", "setmaxnreg")
_WAITERS = BARRIERS + COLLECTIVES + OF_WARPGROUPS


@dataclass(eq=False)
class BasicBlock:
    """Instructions that run without a branch; one that waits for other threads comes first."""

    instructions: list[Instruction] = field(default_factory=list)
    targets: list["BasicBlock"] = field(default_factory=list)  # Of its jump; then the next in line.
    rank: int = 0
    live: frozenset[str] = frozenset()  # Registers that may be read before they are written again.
    loop: "BasicBlock | None" = None  # The latch of the innermost loop around it.
    is_latch: bool = False  # An empty basic block through which a loop's threads go round again.
    is_head: bool = False  # Where its loop is entered.
    effort: int = 0  # Roughly what running it takes, in simple instructions.
    steps: list[tuple[Callable[[Any], None], list[str]]] = field(default_factory=list)

    @property
    def jump(self) -> Instruction | None:
        last = self.instructions[-1] if self.instructions else None
        return last if last and last.opcode in JUMPS else None


def registers_in(operand: Any) -> list[Register]:
    found = []
    for item in operand if type(operand) is list else [operand]:
        if type(item) is Register:
            found.append(item)
        elif type(item) in (list, Address):
            found += registers_in(list(item))
    return found


def register_names(operand: object) -> list[str]:
    return [register.name for register in registers_in(operand)]


def reads_and_writes(instruction: Instruction) -> tuple[list[str], list[str]]:
    """The registers that an instruction reads, and those that it writes."""
    operands = instruction.operands
    no_result = instruction.opcode in (*JUMPS, *BARRIERS, "nanosleep")
    if (
        not operands
        or isinstance(operands[0], Address)
        or (no_result and "red" not in instruction.modifiers)
    ):
        return register_names([instruction.guard, operands]), []
    written = register_names(operands[0])
    read = register_names([instruction.guard, *operands[1:]])
    updates = instruction.guard or instruction.opcode == "wgmma"
    return read + written if updates else read, written


def is_release(instruction: Instruction) -> bool:
    """Whether it is a fence that other blocks can rely on, or an access with one built in."""
    modifiers = set(instruction.modifiers)
    if instruction.opcode in ("st", "atom", "red"):
        return bool(modifiers & {"release", "acq_rel"}) and "cta" not in modifiers
    return instruction.opcode in ("membar", "fence") and bool(modifiers & {"gl", "gpu", "sys"})


def sets_flag(instruction: Instruction) -> bool:
    """Whether it is an atomic store or an exchange, which another block may see."""
    modifiers = set(instruction.modifiers)
    is_store = instruction.opcode == "st" and bool(modifiers & {"volatile", "relaxed"})
    return (is_store or "exch" in modifiers) and instruction.spaces in ([], ["global"])


def arrange(body: list[Instruction | str]) -> list[BasicBlock]:
    """The basic blocks that can be reached, in the order in which to prefer them."""
    entry = _cut(body)
    basic_blocks = _order([entry], None, None)
    for rank, basic_block in enumerate(basic_blocks):
        basic_block.rank = rank
    _find_live_registers(basic_blocks)
    return basic_blocks


def _cut(body: list[Instruction | str]) -> BasicBlock:
    basic_blocks, labels = [BasicBlock()], {}
    for item in body:
        waits = isinstance(item, Instruction) and item.opcode in _WAITERS
        signals = isinstance(item, Instruction) and (is_release(item) or sets_flag(item))
        if isinstance(item, str) or waits or signals or basic_blocks[-1].jump:
            basic_blocks.append(BasicBlock())
        if isinstance(item, str):
            labels[item] = basic_blocks[-1]
        else:
            basic_blocks[-1].instructions.append(item)
    for basic_block, following in zip(basic_blocks, basic_blocks[1:], strict=False):
        jump = basic_block.jump
        if jump and jump.opcode in ("bra", "brx"):
            names = jump.operands if jump.opcode == "bra" else jump.operands[1]
            if not isinstance(names, list) or any(name.name not in labels for name in names):
                raise NotSimulated(f"The simulator cannot follow `{jump}` on line {jump.line}.")
            basic_block.targets = [labels[name.name] for name in names]
        if not jump or jump.guard:
            basic_block.targets.append(following)
    return basic_blocks[0]


def _order(
    roots: list[BasicBlock], inside: set[BasicBlock] | None, loop: BasicBlock | None
) -> list[BasicBlock]:
    ordered = []
    for component in _components(roots, inside):
        head = component[0]
        if len(component) == 1 and head not in head.targets:
            head.loop = loop
            ordered.append(head)
            continue
        latch = BasicBlock(targets=[head], is_latch=True)
        latch.loop, head.is_head = latch, True
        for member in component:
            member.targets = [latch if target is head else target for target in member.targets]
        ordered += [*_order([head], set(component), latch), latch]
    return ordered


def _components(roots: list[BasicBlock], inside: set[BasicBlock] | None) -> list[list[BasicBlock]]:
    """Strongly connected components in topological order, by Kosaraju's two searches."""
    finished: list[BasicBlock] = []
    sources: dict[BasicBlock, list[BasicBlock]] = {root: [] for root in roots}
    path = [(root, iter(root.targets)) for root in roots]
    while path:
        basic_block, targets = path[-1]
        target = next(targets, None)
        if target is None:
            finished.append(path.pop()[0])
        elif inside is None or target in inside:
            if target not in sources:
                path.append((target, iter(target.targets)))
            sources.setdefault(target, []).append(basic_block)
    components, placed = [], set()
    for head in reversed(finished):
        if head not in placed:
            placed.add(head)
            component = [head]
            for member in component:
                fresh = [
                    source for source in dict.fromkeys(sources[member]) if source not in placed
                ]
                placed.update(fresh)
                component += fresh
            components.append(component)
    return components


def _find_live_registers(basic_blocks: list[BasicBlock]) -> None:
    written: dict[BasicBlock, set[str]] = {}
    for basic_block in basic_blocks:
        needed: set[str] = set()
        written[basic_block] = set()
        for instruction in basic_block.instructions:
            reads, writes = reads_and_writes(instruction)
            needed.update(name for name in reads if name not in written[basic_block])
            written[basic_block].update(writes)
        basic_block.live = frozenset(needed)
    changed = True
    while changed:
        changed = False
        for basic_block in reversed(basic_blocks):
            live = basic_block.live.union(
                *(target.live - written[basic_block] for target in basic_block.targets)
            )
            if len(live) > len(basic_block.live):
                basic_block.live, changed = live, True
