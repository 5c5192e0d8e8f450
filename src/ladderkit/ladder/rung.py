"""`Rung`: a row of the table. `RungKernel`: the `Kernel` that is made from one."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..compiler import Program
from ..device import MAX_STATIC_SHARED, Device
from ..dims import Dims, Shape, ceil_div
from ..elements import FLOAT, HALF
from ..errors import InputError, LaunchError
from ..kernel import Kernel
from ..kernel.options import Pair, Params, evaluate
from ..paths import KERNELS
from ..plan import Buffer, Plan, both
from ..problems.binding import Binding, Parameter
from ..runtime.backend import card

MAX_PARAMETER = 1024
MAX_ACCUMULATORS = 256  # A thread has 255 registers. Far past that, compiling alone takes minutes.
MAX_SLICES = 1024

# Adds to a plan all that C = A · B takes: conversions, the main launch, guards.
Launches = Callable[["RungKernel", Plan, Buffer, Buffer, Buffer], None]


class Needs(NamedTuple):
    """Instructions that some GPUs with Tensor Cores lack, and who runs on those."""

    what: str
    met_by: Callable[[Device], bool]
    otherwise: "Rung"


@dataclass(frozen=True, eq=False, kw_only=True)
class Rung:
    """All that is particular to a rung. Its parameters are the `#define` lines of its file."""

    file: str
    block: Pair | Callable[..., Pair]
    tile: Pair | Callable[..., Pair]
    shared: int | Callable[..., int] = 0
    launches: Launches = Kernel.launch_tiles
    # The other programs that a call may launch. Their digests are in its key, in this order.
    helpers: Callable[["RungKernel"], list[Program]] = lambda kernel: []

    # Only a Tensor Core rung has a fallback: who runs when the GPU, shape or values do not suit it.
    fallback: "Rung | None" = None
    needs: Needs | None = None
    multiples: Dims = (1, 1, 1)
    reads: np.dtype = FLOAT  # What A and B are in its kernel's own list of parameters

    slices: int | None = None  # Of K, by default. 0 leaves it to the cost model; None, it has none.
    # The values of k in one iteration of its mainloop
    step: int | Callable[..., int] = lambda BK: BK
    tiles: Sequence[Mapping[str, int]] = ()  # The parameters that `auto` chooses among
    splits_first: bool = False  # A pass over A and B makes FP16 parts of them.
    chooses: bool = False  # It has no code of its own.

    # Other defaults, for GPUs whose SMs have at most so many KiB of shared memory
    low_memory_params: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    tuning: Mapping[str, str] = field(default_factory=dict)  # A compiler option, by architecture
    slider_values: Mapping[str, Sequence[int]] = field(default_factory=dict)
    tour: Sequence[Mapping[str, int]] = ()  # Telling tiles, where one slider at a time gives none.
    lanes: Callable[..., np.ndarray] | None = None  # See lanes.py.

    @property
    def stem(self) -> str:
        return self.file.partition("_")[2].removesuffix(".cu")

    @property
    def name(self) -> str:
        return "auto" if self.chooses else self.stem

    @property
    def in_plain_fp32(self) -> "Rung":
        """The last of its fallbacks."""
        return self.fallback.in_plain_fp32 if self.fallback else self

    @functools.cached_property
    def default(self) -> "RungKernel":
        """The rung at its file's own parameters. It is shared, so never hand it to a reader."""
        return RungKernel(self)

    @functools.cached_property
    def candidates(self) -> list["RungKernel"]:
        return [self.default.with_params(**params) for params in self.tiles] or [self.default]


class RungKernel(Kernel):
    """One of the course's own kernels. Each is called as `(A, B, C, M, K, N)`."""

    trusted = True
    _asked_params: Params | None = None

    def __init__(self, rung: Rung, dtype: DTypeLike = np.float32) -> None:
        self.rung, self.multiples, self.slices = rung, rung.multiples, rung.slices
        self.may_transpose = rung.chooses
        shape, entry = (rung.block, rung.tile, rung.shared), f"sgemm_{rung.stem}"
        super().__init__(KERNELS / rung.file, *shape, name=entry, dtype=dtype, label=rung.name)
        if self.dtype not in (FLOAT, rung.reads):
            raise InputError(
                f"{rung.name} takes float32. Only wmma, mma and hopper have a float16 entry."
            )

    @functools.cached_property
    def binding(self) -> Binding:
        return Binding.standard(self.rung.reads)

    @functools.cached_property
    def dtype(self) -> np.dtype:
        return FLOAT if self._asked_dtype is None else self._asked_dtype

    @functools.cached_property
    def types(self) -> dict[str, Parameter]:
        types = self.binding.by_role
        return types | {role: replace(types[role], dtype=self.dtype) for role in "AB"}

    @property
    def precision(self) -> str:
        return "fp16" if self.rung.reads == HALF else "fp32"

    @property
    def tensor_cores(self) -> bool:
        return self.rung.fallback is not None

    @property
    def converts(self) -> bool:
        return self.tensor_cores and self.dtype == FLOAT

    @property
    def emulates_fp32(self) -> bool:
        return (self.tensor_cores or self.rung.chooses) and self.precision == "fp32"

    @property
    def label(self) -> str:
        if self.slices and self.slices > 1:
            return f"{super().label} in {self.slices} slices"
        return f"{super().label} compute-only" if self.dtype == HALF else super().label

    @property
    def key(self) -> str:
        parts = [super().key, *(program.digest for program in self.rung.helpers(self))]
        return " ".join(parts if self.slices is None else [*parts, str(self.slices)])

    def with_params(self, **params: object) -> "RungKernel":
        if params and self.rung.chooses:
            raise InputError(f"auto chooses its own parameters: it takes no {', '.join(params)}.")
        other = super().with_params(**params)
        other._asked_params = {**(self._asked_params or {}), **params}
        return other

    def _configure(self, params: Params) -> None:
        self._low_memory: dict[int, RungKernel] = {}
        for derived in ("step", "tile_label"):
            vars(self).pop(derived, None)
        for name, value in params.items():
            if not isinstance(value, int | np.integer) or not 1 <= value <= MAX_PARAMETER:
                raise InputError(
                    f"{name} must be a whole number from 1 to {MAX_PARAMETER}, not {value!r}."
                )
        super()._configure({name: int(value) for name, value in params.items()})
        self.program = replace(self.program, tuning=tuple(self.rung.tuning.items()))
        accumulators = math.prod(self.tile) // self.threads
        if accumulators > MAX_ACCUMULATORS:
            raise LaunchError(
                f"This tile gives each thread {accumulators} accumulators; the limit is "
                f"{MAX_ACCUMULATORS}."
            )
        if not self.shared and (needed := _static_shared(self.params)) > MAX_STATIC_SHARED:
            raise LaunchError(
                f"These tiles need at least {needed:,} bytes of shared memory; the limit for "
                f"__shared__ arrays is {MAX_STATIC_SHARED:,}. Use a smaller tile."
            )

    def for_card(self, device: Device | str | None = None) -> "RungKernel":
        options, asked = self.rung.low_memory_params, self._asked_params
        if not options:
            return self
        device = card(device)
        kib = min((size for size in options if device.shared_per_sm <= 1024 * size), default=0)
        # A tile that was asked for is kept if it can launch, however few of its blocks fit.
        if not kib or (asked is not None and self.shared <= device.shared_per_block):
            return self
        if kib not in self._low_memory:
            self._low_memory[kib] = self.with_params(**{**options[kib], **(asked or {})})
        return copy.copy(self._low_memory[kib])

    def split_k(self, slices: int) -> "RungKernel":
        """The same kernel with K cut into `slices`, whose partial sums a second launch adds.

        For `warp_tiled`, `tf32_split` and `matvec`.
        """
        if self.slices is None:
            raise InputError(f"{self.name} cannot cut K into slices. warp_tiled can.")
        if not isinstance(slices, int | np.integer) or not 1 <= slices <= MAX_SLICES:
            raise InputError(f"slices must be from 1 to {MAX_SLICES}, not {slices!r}.")
        return self.replace(slices=int(slices))

    def slice_depth(self, K: int) -> int:
        """The length of one of warp_tiled's slices: whole tiles."""
        step: int = self.params["BK"]
        return ceil_div(K, (self.slices or 1) * step) * step

    def grid(self, dims: Shape) -> tuple[int, ...]:
        flat = super().grid(dims)
        if not self.slices or self.slices == 1:
            return flat
        K = self.task.sizes(dims)[1]
        return (*flat, ceil_div(K, self.slice_depth(K)) if self.rung.slices else self.slices)

    def tiles(self, dims: Shape) -> int:
        """How many of them cover C, in whole clusters."""
        rows, cols = self.tile
        cluster: int = self.params.get("CLUSTER", 1)
        return ceil_div(dims[0], rows * cluster) * cluster * ceil_div(dims[2], cols)

    @functools.cached_property
    def step(self) -> int:
        """The values of k in one iteration of its mainloop."""
        return int(evaluate(self.rung.step, self.params))

    @functools.cached_property
    def tile_label(self) -> str:
        """Its label, without the slices."""
        return super().label

    def choose(self, dims: Dims, device: Device | str | None = None) -> Kernel:
        """For `auto`: the kernel that would run, on `device` or else here."""
        return self.resolve(dims, device).kernel

    def require_own_code(self) -> None:
        if self.rung.chooses:
            raise InputError(
                "auto has no code of its own: it chooses a kernel for each shape. Ask about "
                'lk.rung("auto").choose((M, K, N)).'
            )

    def unmet_need(self, device: Device) -> str | None:
        needs = self.rung.needs
        if needs and not needs.met_by(device):
            return f"{self.name} needs {needs.what}, and this is {device.name}"
        return None

    def check_shape(self, sizes: Shape) -> None:
        """It refuses none: what is no multiple goes to its fallback."""

    def input_dtype(self, A: np.dtype, B: np.dtype) -> np.dtype:
        return HALF if self.rung.reads is HALF and A == B == HALF else self.dtype

    def add_launches(self, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
        if obstacle := self._obstacle(plan.device, (*A.shape, B.shape[1])):
            reason, other = obstacle
            if A.dtype == HALF:
                raise InputError(
                    f"{self.name} cannot take these float16 inputs: {reason}. The compute-only "
                    "entry has no fallback; pass float32 to get one."
                )
            plan.fallback = both(plan.fallback, reason)
            copy.copy(other.default).add_launches(plan, A, B, C)
        else:
            plan.kernel = kernel = self.for_card(plan.device)
            self.rung.launches(kernel, plan, A, B, C)

    def _obstacle(self, device: Device, dims: Shape) -> tuple[str, Rung] | None:
        """Why its own code cannot run, and the rung that can."""
        fallback, needs = self.rung.fallback, self.rung.needs
        if fallback is None:
            return None
        if not device.has_tensor_cores:
            return f"{device.name} has no Tensor Cores", self.rung.in_plain_fp32
        if needs and (reason := self.unmet_need(device)):
            return reason, needs.otherwise
        for name, size, step in zip("MKN", dims, self.multiples, strict=True):
            if size % step:
                return f"{name} = {size} is not a multiple of {step}", fallback
        return None


def rung_of(kernel: Kernel) -> Rung | None:
    """The kernel's row of the table. A reader's own has none."""
    return kernel.rung if isinstance(kernel, RungKernel) else None


def _static_shared(p: Mapping[str, int]) -> int:
    """The bytes of the tiles without their padding: enough to refuse before a long compile."""
    return 4 * p.get("STAGES", 1) * p["BK"] * (p["BM"] + p["BN"]) if "BK" in p else 0
