"""What a launch has spent."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class WarpAccess:
    """One warp's access: a byte offset into its array for each lane, or None for an idle one."""

    space: str
    kind: str
    offsets: list[int | None]
    width: int
    cost: int  # Sectors or wavefronts.

    @property
    def lines(self) -> int:
        """The 128-byte lines that the lanes touch."""
        return len({offset // 128 for offset in self.offsets if offset is not None})

    @property
    def ideal(self) -> int:
        """The cost of a whole warp's access of this width to consecutive addresses."""
        return self.width if self.space == "global" else max(1, self.width // 4)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """What a kernel, or one line of it, spends. A request is one warp's load or store."""

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    shared_load_minimum_wavefronts: int = 0  #: What the same loads would take with no conflict.
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    shared_store_minimum_wavefronts: int = 0
    atomics: int = 0  #: Per warp. Each is a store too, and a load if its result is used.
    barriers: int = 0  #: Per block: one for each ``__syncthreads()`` that a block passes.
    fmas: int = 0  #: FP32 fused multiply-adds, per thread: M·K·N for the naive kernel.
    scalar_multiplies: int = 0  #: Of floats of any type, outside the Tensor Cores, per thread.
    instructions: int = 0  #: PTX instructions, per warp.
    fma_instructions: int = 0  #: Those of them that are FP32 fused multiply-adds.
    tensor_ops: int = 0  #: Those that are Tensor Core multiplies.
    tensor_fmas: int = 0  #: The multiply-adds in them: 4,096 in a 16×16×16 one.
    tma_boxes: int = 0  #: TMA's loads and stores. Each is also one global request.
    #: Multiply-adds of either kind issued while a copy to shared memory is in flight. They are
    #: put on the line that waits for the copy.
    overlapped_fmas: int = 0
    scattered_sectors: int = 0  #: Global sectors that neighbouring addresses would save.
    shared_excess_wavefronts: int = 0  #: What bank conflicts add, but not to ``cp.async`` stores.
    async_copy_wavefronts: int = 0  #: The store wavefronts that are of ``cp.async``: a lower bound.
    local_requests: int = 0  #: Loads and stores of arrays that are not kept in registers.
    fp64_instructions: int = 0  #: Per warp.

    @property
    def global_requests(self) -> int:
        return self.global_load_requests + self.global_store_requests

    @property
    def global_sectors(self) -> int:
        return self.global_load_sectors + self.global_store_sectors

    @property
    def sectors_per_load(self) -> float:
        """Of global loads: 4 for a warp's 32 neighbouring floats, and 16 for 32 ``float4``."""
        return self.global_load_sectors / (self.global_load_requests or 1)

    @property
    def shared_wavefronts(self) -> int:
        return self.shared_load_wavefronts + self.shared_store_wavefronts

    @property
    def shared_minimum_wavefronts(self) -> int:
        """Of loads and stores together: `shared_wavefronts` if no bank conflicts."""
        return self.shared_load_minimum_wavefronts + self.shared_store_minimum_wavefronts

    @property
    def fma_share(self) -> float:
        """The fraction of instructions that are FP32 fused multiply-adds."""
        return self.fma_instructions / self.instructions if self.instructions else 0.0

    @property
    def overlap_share(self) -> float:
        """The fraction of multiply-adds issued while a copy to shared memory is in flight."""
        return self.overlapped_fmas / (self.fmas + self.tensor_fmas or 1)


@dataclass(frozen=True, kw_only=True)
class LaunchCounts(Counts):
    """A launch's total `Counts`, and what can be said only of the whole."""

    by_line: dict[int, Counts] = field(repr=False)  #: The counts of each line of the source.
    shared_bytes: int = 0  #: Of one block, static and dynamic.
    blocks: int = 0  #: In the grid.
    busiest_warp_loads: int = 0  #: The most global load requests that any one warp makes.
    #: A step of the main loop runs from one round of copies to shared memory to the next.
    barriers_per_step: float = 0
    #: How many steps' worth of copies a block waits for, having multiplied nothing since it asked
    #: for them. A double buffer has 1, its first.
    stalled_steps: float = 0
    #: How many steps pass between asking for a copy and waiting for it: one less than the stages.
    steps_ahead: float = 0
    #: By line, "global" or "shared", and "load" or "store": the costliest request of one warp.
    costliest: dict[tuple[int, str, str], WarpAccess] = field(compare=False, repr=False)
