"""`review`: a kernel's counts beside the rungs', and its largest waste. It never guesses a time."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from .compiler import compile_simulated, lacks_instructions, needs_hopper
from .device import H100
from .dims import ceil_div
from .display import Report, Table
from .errors import KernelFault, LadderError, quote, spell_sizes
from .inspection.occupancy import Occupancy, occupancy
from .kernel import Kernel
from .kernel.blank import Blank
from .ladder.names import as_kernel, rung
from .ladder.table import FP32_LADDER
from .problems.shapes import aligned_steps, rounded_up
from .runtime.backend import card
from .tracing import Counts, largest_trace, trace
from .verification import require_sound

CURES = {  # In the order in which an FP32 product should mend them
    "uncoalesced": "Chapter 2, Naive",
    "repeated-stores": "Chapter 2, Naive",
    "global-reuse": "Chapter 3, Tiled",
    "spills": "Chapter 4, Register Tiling",
    "fp64": "Chapter 9, The Diagnosis Loop",
    "shared-reuse": "Chapter 4, Register Tiling",
    "bank-conflicts": "Chapter 5, Bank-Conflict Free",
    "no-overlap": "Chapter 6, Double Buffer",
    "overhead": "Chapter 7, Warp Tiling",
    "no-tensor-cores": "Chapter 8, Tensor Core WMMA",
}
# For 1,000 multiply-adds. The tiers of exercises/15_blank_file.json have the same limits, so that
# the first finding is what blocks the next tier.
_MANY_SECTORS = 25  # An 8 × 8 shared tile takes 31.
_MANY_WAVEFRONTS, _FEW_WAVEFRONTS = 24, 0.35  # A 2 × 2 patch takes 31, and a 4 × 4 one 16.
_MANY_SCATTERED = 4  # Storing 8 × 8 patches a float at a time scatters 1.7.
_MANY_CONFLICTS = 200  # Three times all the loads of `tiled`
_MANY_STRAYS = 1  # Instructions on local memory, or in double
_OVERLAPPED = 0.5  # The share of multiply-adds
_DEPTH = 512  # The K at which they are counted
# Tensor Cores multiply several times faster, and must be fed faster too.
_TENSOR_SECTORS, _TENSOR_WAVEFRONTS = 3.125, 1.5
_FEW_SPILLS = 32  # Bytes
_LEAN = 0.85  # The share of instructions that are FMAs
_COPIES = " Wavefronts leave out cp.async stores, which a real card counts otherwise."


@dataclass(frozen=True)
class Finding:
    """One waste, or a fault: its `kind`, the `line` that spends most on it, and a `message`."""

    kind: str
    line: int | None
    message: str


class Spending:
    """What a kernel spends. Of a product, only what grows with K, which is the main loop."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._ends = kernel, None
        if kernel.task.has_mainloop:
            least = 64 if kernel.own_grid is None else 128
            M, K, N = (step * ceil_div(least, step) for step in aligned_steps(kernel))
            sizes = (max(M, N, 128),) * 3 if kernel.square else (M, K, N)
            M, K, N = rounded_up([sizes], kernel.multiples)[0]
            if kernel.square:
                self.whole = trace(kernel, (M, K, N))
            else:
                self._ends, self.whole = trace(kernel, (M, K, N)), trace(kernel, (M, 2 * K, N))
            self.work = M * K * N
        else:
            self.whole, self.work = largest_trace(kernel), 0
        if self._ends and self.total("instructions") <= 0:  # One step of its loop covers both.
            self._ends, self.work = None, 2 * self.work

    @functools.cached_property
    def fit(self) -> Occupancy:
        is_foreign = lacks_instructions(card(), self.kernel.program)
        return occupancy(self.kernel, H100 if is_foreign else None)

    def by_line(self, name: str) -> dict[int, int]:
        ends = self._ends.by_line if self._ends else {}
        return {
            line: getattr(counts, name) - getattr(ends.get(line, Counts()), name)
            for line, counts in self.whole.by_line.items()
        }

    def total(self, name: str) -> int:
        return sum(self.by_line(name).values())

    def share(self, part: str, whole: str) -> float:
        return self.total(part) / max(1, self.total(whole))

    def rate(self, name: str) -> float:
        """For 1,000 multiply-adds; of another task, in all."""
        return 1000 * self.total(name) / self.work if self.work else self.total(name)

    def overall(self, name: str) -> float:
        """As `rate`, with what lies outside the loop spread over a K of _DEPTH."""
        if not self._ends:
            return self.rate(name)
        outside: int = getattr(self._ends, name) - self.total(name)
        return self.rate(name) + 1000 * outside * self._ends.dims[1] / (self.work * _DEPTH)

    @property
    def is_fp32_product(self) -> bool:
        return bool(self.work) and not self.total("tensor_ops")

    @property
    def keeps_stalling(self) -> bool:
        """Whether a longer K adds to the tiles that a block waits for with nothing to do."""
        first = self._ends.stalled_steps if self._ends else self.whole.stalled_steps
        return self.is_fp32_product and self.whole.stalled_steps > max(first, 1) + 0.25

    def has_many(self, name: str, limit: float) -> bool:
        return self.is_fp32_product and self.overall(name) > limit

    def row(self) -> list[object]:
        wavefronts = self.rate("shared_wavefronts") - self.rate("async_copy_wavefronts")
        rates = (self.rate("global_sectors"), wavefronts)
        shares = (self.share("fma_instructions", "instructions"), self.whole.overlap_share)
        sectors, passes = (f"{rate:.1f}" if self.work else rate for rate in rates)
        fmas, overlap = (f"{share:.0%}" for share in shares)
        if needs_hopper(self.kernel.program):  # What its engines do is in neither count.
            passes = overlap = "not counted"
        fit = self.fit
        return [
            self.kernel.label,
            sectors,
            passes,
            fmas,
            overlap,
            fit.spill_bytes,
            f"{fit.fraction:.0%}",
        ]

    def finding(self, kind: str, count: str, text: str, less: str | None = None) -> Finding:
        """Put on the line that has most of `count`, after taking away `less`."""
        counts, others = self.by_line(count), self.by_line(less) if less else {}
        if not any(counts.values()):  # It is all outside the loop.
            counts = {line: getattr(spent, count) for line, spent in self.whole.by_line.items()}
        line = max(counts, key=lambda line: counts[line] - others.get(line, 0))
        return Finding(kind, line or None, f"{text} See {CURES[kind]}.")


def _mistakes(spent: Spending) -> Iterator[tuple[float, Finding]]:
    """Wastes that no rung needs, each with about how many times over it pays for something."""
    scattered = spent.share("scattered_sectors", "global_sectors")
    if scattered >= 0.4 or spent.has_many("scattered_sectors", _MANY_SCATTERED):
        text = (
            f"{scattered:.0%} of its global sectors are moved only because a warp's lanes are far "
            "apart in memory. Let neighbouring lanes take neighbouring addresses."
        )
        yield 1 / (1 - scattered), spent.finding("uncoalesced", "scattered_sectors", text)
    wavefronts = spent.total("shared_wavefronts") - spent.total("async_copy_wavefronts")
    conflicts = spent.total("shared_excess_wavefronts") / max(1, wavefronts)
    if conflicts >= 0.2 or spent.has_many("shared_excess_wavefronts", 0):
        some = f"{conflicts:.0%}" if conflicts >= 0.01 else "A few"
        text = (
            f"{some} of its shared wavefronts are bank conflicts. Pad the rows, or change "
            "which lane takes which element. If they are padded already, try another pitch."
        )
        yield 1 / (1 - conflicts), spent.finding("bank-conflicts", "shared_excess_wavefronts", text)
    is_local = spent.share("local_requests", "instructions") >= 0.02
    if is_local or spent.has_many("local_requests", _MANY_STRAYS):
        text = (
            "An array is kept in local memory, not in registers, as its index is not known when "
            "it is compiled. Unroll the loops over it."
        )
        yield 4, spent.finding("spills", "local_requests", text)
    elif spent.fit.spill_bytes > _FEW_SPILLS:
        text = (
            f"Each thread spills {spent.fit.spill_bytes:,} bytes, for its values do not fit in "
            f"{spent.fit.registers} registers. Loosen __launch_bounds__, or keep fewer sums."
        )
        yield 4, spent.finding("spills", "instructions", text)
    if spent.work and spent.share("global_store_requests", "global_load_requests") >= 0.1:
        text = "It stores to global memory inside the loop over K. Sum in a register; store once."
        yield 2, spent.finding("repeated-stores", "global_store_requests", text)
    elif spent.work and spent.share("atomics", "global_load_requests") >= 0.1:
        text = "It runs an atomic for every few terms. Sum more of them in a register first."
        yield 2, spent.finding("repeated-stores", "atomics", text)
    takes_doubles = "f8" in spent.kernel.array_types
    is_fp64 = spent.share("fp64_instructions", "instructions") >= 0.05
    if (is_fp64 or spent.has_many("fp64_instructions", _MANY_STRAYS)) and not takes_doubles:
        text = "It computes in double, on floats. Is there a `double`, or a 1.0 without its f?"
        yield 3, spent.finding("fp64", "fp64_instructions", text)


def _next_steps(spent: Spending) -> Iterator[Finding]:
    """The ladder's ideas that the kernel lacks, in the ladder's order."""
    if not spent.work:
        given = spent.kernel.make_problem(spent.whole.dims).inputs.values()
        useful = spent.total("global_load_sectors") - spent.total("scattered_sectors")
        if (times := 32 * useful / max(1, sum(operand.start.nbytes for operand in given))) >= 1.9:
            text = (
                f"It reads {times:.1f} times the bytes of its inputs. Keep what it reads again in "
                "registers or shared memory."
            )
            yield spent.finding("global-reuse", "global_load_sectors", text)
        return
    has_tensor_ops = spent.total("tensor_ops") > 0
    most_sectors = _TENSOR_SECTORS if has_tensor_ops else _MANY_SECTORS
    most_wavefronts = _TENSOR_WAVEFRONTS if has_tensor_ops else _MANY_WAVEFRONTS
    ptx = compile_simulated(spent.kernel.program)
    sectors, wavefronts = spent.rate("global_load_sectors"), spent.rate("shared_load_wavefronts")
    # wgmma reads its tiles with no load of the threads'.
    has_tiles = wavefronts > _FEW_WAVEFRONTS or ptx.uses("wgmma")
    if sectors - spent.rate("scattered_sectors") > most_sectors or not has_tiles:
        text = (
            f"It reads {sectors:,.1f} global sectors for 1,000 multiply-adds. Let a block share "
            f"{'larger ' if has_tiles else ''}tiles of A and B in shared memory."
        )
        yield spent.finding("global-reuse", "global_load_sectors", text)
    if spent.rate("shared_load_minimum_wavefronts") > most_wavefronts:
        text = (
            f"Its shared loads take {wavefronts:,.1f} wavefronts for 1,000 multiply-adds. Give "
            f"each {'warp' if has_tensor_ops else 'thread'} a larger patch of C, so that a value "
            "in a register is used several times."
        )
        yield spent.finding("shared-reuse", "shared_load_wavefronts", text)
    issued = spent.overall("fmas") + spent.overall("tensor_fmas")
    overlap = spent.overall("overlapped_fmas") / issued if issued else 1
    if (overlap < _OVERLAPPED or spent.keeps_stalling) and not ptx.uses("mbarrier"):
        text = f"{overlap:.0%} of its multiply-adds are issued while a copy is in flight"
        if overlap >= _OVERLAPPED:
            text += ", but other copies are waited for as soon as they start"
        text += ". Start loading the next tiles before multiplying these. If it does, "
        text += "does a wait cover the next tiles too?"
        yield spent.finding("no-overlap", "global_load_sectors", text)
    share = spent.share("fma_instructions", "instructions")
    if not has_tensor_ops and 0 < share < _LEAN:
        text = (
            f"Only {share:.0%} of its instructions are FMAs. Load 16 bytes at a time, and do less "
            "index arithmetic for each."
        )
        yield spent.finding("overhead", "instructions", text, less="fma_instructions")
    if not has_tensor_ops and share:
        text = "Its multiply-adds run on the FP32 lanes, which the Tensor Cores outrun."
        yield spent.finding("no-tensor-cores", "fmas", text)


def _wastes(spent: Spending) -> list[Finding]:
    """Its mistakes and the next idea: for an FP32 product in the ladder's order, else by size."""
    found = [mistake for _, mistake in sorted(_mistakes(spent), key=lambda pair: -pair[0])]
    found += list(_next_steps(spent))[:1]
    if not spent.is_fp32_product:
        return found
    rank: dict[str, float] = {kind: place for place, kind in enumerate(CURES)}
    if spent.has_many("shared_excess_wavefronts", _MANY_CONFLICTS):
        rank["bank-conflicts"] = rank["shared-reuse"] - 0.5
    # A large tile fetches so little that it can afford to use half of each sector.
    is_mostly_scattered = spent.share("scattered_sectors", "global_sectors") > 2 / 3
    if not (is_mostly_scattered or spent.has_many("scattered_sectors", _MANY_SCATTERED)):
        rank["uncoalesced"] = rank["no-overlap"] + 0.5
    return sorted(found, key=lambda finding: rank[finding.kind])


@functools.cache
def _rung_rows() -> list[list[object]]:
    return [Spending(rung(name)).row() for name in FP32_LADDER]


@dataclass(frozen=True, repr=False)
class Review(Report):
    """`findings`, the largest waste first; a fault comes before any. `table` has the counts."""

    findings: list[Finding]
    _spent: Spending | None
    _kernel: Kernel

    @property
    def table(self) -> Table:
        """The kernel's counts and resources; for a product, beside the FP32 rungs'."""
        headers = ["kernel", "sectors", "wavefronts", "FMA share", "overlap", "spills", "occupancy"]
        if not (spent := self._spent):
            return Table(headers, [], "A kernel that cannot run has no counts.")
        counted = f"Counted by the simulator with {spell_sizes(spent.whole.dims)}."
        if spent.work:
            counted = (
                "Counted by the simulator in the loop over K, for 1,000 multiply-adds. Overlap is "
                "the share of those issued while a copy is in flight."
            )
        compiled = f"Spilled bytes and occupancy are for {spent.fit.device.name}."
        rows = [spent.row(), *(_rung_rows() if spent.work else [])]
        return Table(headers, rows, f"{counted} {compiled}{_COPIES}")

    def _headline(self) -> str:
        if not self.findings:
            return f"{self._kernel.label}: these counts show no waste. Time it on a GPU."
        kind = self.findings[0].kind
        if kind == "empty":
            return f"{self._kernel.label}: there is nothing to review yet."
        what = "the waste to remove next is" if kind in CURES else "first mend its fault,"
        return f"{self._kernel.label}: {what} {kind}."

    def _text(self, finding: Finding) -> str:
        if not (line := finding.line):
            return f"{finding.kind}\n{finding.message}"
        return f"{finding.kind} · line {line}\n{quote(self._source, line)}\n{finding.message}"

    @property
    def _source(self) -> str:
        return self._spent.whole.source if self._spent else self._kernel.source

    def _sections(self, as_html: bool) -> list[object]:
        texts = map(self._text, self.findings)
        return [*texts, self.table] if self._spent else [*texts]

    def _gap(self) -> str:
        return "\n\n"


def review(kernel: Kernel | str) -> Review:
    """Set a kernel's counts and resources beside the rungs', and name what it wastes most.

    It needs no GPU. Each of `.findings` has a `.kind`, a `.line`, and a `.message` that names the
    chapter that cures it.
    """
    kernel = as_kernel(kernel)
    if isinstance(kernel, Blank):
        return Review([Finding("empty", None, kernel.reason)], None, kernel)
    kernel.require_own_code()
    faults = []
    try:
        require_sound(kernel)
    except KernelFault as stop:
        faults.append(Finding(stop.fault.kind, stop.fault.line, stop.fault.message))
    try:
        spent = Spending(kernel)
        return Review(faults + _wastes(spent), spent, kernel)
    except LadderError:
        if not faults:
            raise
        return Review(faults, None, kernel)  # A faulty kernel may not run at all.
