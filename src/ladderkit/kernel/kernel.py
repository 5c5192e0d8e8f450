"""`Kernel`: CUDA source with its launch shape, behind the one launch signature."""

import contextlib
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..compiler import Resources, compile_program, compile_simulated, target
from ..compiler.headers import Headers
from ..compiler.source import Source
from ..device import Device
from ..dims import Dims, Shape, by_name, check_dims, check_product
from ..elements import BFLOAT16, FLOAT, Array, precision_of
from ..errors import CompileError, CompileLimit, InputError, SetupError
from ..plan import Arrays, Buffer, Maps, Plan, Run
from ..problems import Task
from ..problems.binding import Binding, Overrides, Parameter
from ..problems.problem import Problem
from ..runtime import backend as backends
from ..runtime.arrays import as_matrix, check_writable, copy_into
from ..runtime.backend import Backend
from ..runtime.tensors import stream_for
from ..tensor_map import TensorMap
from . import options
from .calling import ALL_BY_ROWS, call, plan_call
from .grids import grid_from, parse_formula
from .options import Pair, Params

AnyKernel = TypeVar("AnyKernel", bound="Kernel")

# A grid is at most 65,535 blocks high. A multiple of 16 keeps each slab's pointers aligned.
MAX_GRID_ROWS = 65_520


class Kernel:
    """A CUDA kernel and its launch. It computes `C[M,N] = A[M,K] · B[K,N]`, or else its `task`.

    Args:
        source: CUDA text, or the path of a .cu file.
        block: Threads in a block, `(x, y)`.
        tile: The `(rows, cols)` of C that one block computes.
        shared: Bytes of dynamic shared memory.
        name: The entry, where the source has several, or a template's `name<64, 8>`.
        params: Values for the source's `#define` lines and template parameters.
        dtype: The type of A and B. By default, the one that the kernel takes.
        label: What tables and plots call it.
        bind: The meaning of parameters whose names do not say it, such as `{"p": "N"}`.
        rows_on: The axis of the grid that counts rows of C, "y" or "x".
        multiples: What M, K and N must be multiples of, for a kernel that has no edge guards.
        task: What it should compute, if not the product.
        layout: For each of A, B and C, "r" if it is row-major and "c" if column-major.
        grid: One to three sizes, or a function of the task's sizes, in place of a grid of tiles.
        precision: "tf32", "fp16" or "bf16", for a kernel that rounds on purpose.
        zeroed: Whether the launcher clears C, or a task's outputs.
        include: Folders to search for headers.
        card: The GPU whose limits it must fit, such as "T4".
        tensor_maps: The parameters that are TMA's tensor maps, such as `{"A": lk.TensorMap()}`.

    `block`, `tile` and `shared` may be functions of the parameters, which they take by name
    (`lambda BM, BN: (BM, BN)`) or as one dict (`lambda p: (p["BM"], p["BN"])`).
    """

    #: The course's own kernels are known to be right. Any other is simulated before a GPU runs it.
    trusted = False
    #: M, K and N must be multiples of these for the kernel's own code to run, and no fallback.
    multiples: Dims = (1, 1, 1)
    #: The exercise that it answers, if its cell says so.
    exercise: str | None = None

    def __init__(
        self,
        source: str | Path,
        block: Pair | Callable[..., Pair] = (16, 16),
        tile: Pair | Callable[..., Pair] = (16, 16),
        shared: int | Callable[..., int] = 0,
        *,
        name: str | None = None,
        params: Params | None = None,
        dtype: DTypeLike | None = None,
        label: str | None = None,
        bind: Overrides | None = None,
        rows_on: str = "y",
        multiples: int | Dims | None = None,
        task: Task | None = None,
        layout: str = "rrr",
        grid: Pair | str | Callable[..., Pair] | None = None,
        precision: str | None = None,
        zeroed: bool = False,
        include: Sequence[str | Path] | str | Path | Headers = (),
        card: str | Device | None = None,
        tensor_maps: Mapping[str, TensorMap] | None = None,
    ) -> None:
        self.tensor_maps = options.as_tensor_maps(tensor_maps)
        self.task, self.zeroed = options.as_task(task, layout), bool(zeroed)
        self.own_task = task
        self.own_grid, self.asked_precision = grid, options.as_precision(precision)
        self.card = None if card is None else backends.card(card)
        if isinstance(grid, str):
            parse_formula(grid)
        if rows_on not in ("x", "y"):
            raise InputError(f'rows_on must be "x" or "y", not {rows_on!r}.')
        self.rows_on = rows_on
        if multiples is not None:
            self.multiples = options.as_multiples(multiples)
        for option, text in (("name", name), ("label", label)):
            if not isinstance(text, str | None):
                raise InputError(f"{option} must be a string, not {text!r}.")
        self._overrides = options.as_dict("bind", bind, '{"p": "N"}')
        self._asked_dtype = None if dtype is None else options.input_type(dtype, None)
        self._shape = (block, tile, shared)
        self._files = Source(source, include, name)
        self._entry = name
        self.source = self._files.text
        self._defaults = self._files.defaults
        self._configure(options.as_dict("params", params, '{"TILE": 4}'))
        self.name = label or self.program.entry
        _ = self.dtype  # Parameters that cannot be bound are an error here, not at the first call.
        if self.tensor_maps:
            with contextlib.suppress(CompileError, SetupError):
                self.multiples = self.task.multiples_for_tma(self)

    def _configure(self, params: Params) -> None:
        self.params = {**self._defaults, **params}
        self.program = self._files.program(self._entry, self.params)
        for derived in ("binding", "dtype", "types", "is_plain"):
            vars(self).pop(derived, None)
        self.block, self.tile, self.shared = options.launch_shape(self._shape, self.params)

    def with_params(self: AnyKernel, **params: object) -> AnyKernel:
        """The same kernel with other values for its `#define` lines."""
        unknown = sorted(params.keys() - self.params.keys())
        if unknown:
            known = ", ".join(self.params) or "none"
            raise InputError(f"{self.name} has no parameter {unknown[0]}. It has: {known}.")
        other = copy.copy(self)
        other._configure({**self.params, **params})
        if self.name == self.program.entry:  # A template's name holds its arguments.
            other.name = other.program.entry
        return other

    @cached_property
    def binding(self) -> Binding:
        """What each of the kernel's parameters is given. It compiles, to learn their types."""
        try:
            try:
                compiled = compile_simulated(self.program)
            except CompileError as error:
                if isinstance(error, CompileLimit) or not backends.has_gpu():
                    raise
                compiled = compile_program(self.program, backends.current().device.arch)
        except CompileError as error:
            raise self._files.explain(error, self._entry) from None
        names = self._files.kernel(self._entry).parameter_names
        types = options.maps_as_pointers(self.tensor_maps, names, compiled.parameter_types)
        return self.task.bind(names, types, self._overrides)

    @cached_property
    def dtype(self) -> np.dtype:
        """The type of A and B."""
        try:
            taken = self.binding.input_dtype
        except CompileLimit:
            raise
        except (CompileError, SetupError):  # It can still be shown. Whoever runs it is told.
            taken = None
        return options.input_type(self._asked_dtype, taken)

    @property
    def label(self) -> str:
        """The name, with the parameters that differ from the source's own."""
        changed = [f"{k}={v}" for k, v in self.params.items() if self._defaults.get(k) != v]
        return f"{self.name}({', '.join(changed)})" if changed else self.name

    @property
    def key(self) -> str:
        """Identifies the code and launch shape in recordings."""
        dtype = "uint16" if self.dtype == BFLOAT16 else self.dtype  # As saved benchmarks spell it
        key = f"{self.program.digest} {self.block} {self.tile} {self.shared} {dtype}"
        unusual = self._overrides or self.rows_on == "x"
        key = f"{key} {self.rows_on} {sorted(self._overrides.items())}" if unusual else key
        chosen = (self.layout, self.zeroed, self.asked_precision)
        if chosen != ("rrr", False, None) or self.own_grid is not None:
            key += f" {chosen} {self.grid(self.task.cases[0])}"
        return f"{key} {sorted(self.tensor_maps.items())}" if self.tensor_maps else key

    def identity(self, shapes: list[Shape]) -> tuple[object, ...]:
        """Equal for two kernels only if their trials at these shapes would go alike.

        `key` alone would pass over comments and layout, and so over a fault's line.
        """
        launch = (self.key, self.binding, self.multiples, tuple(map(self.grid, shapes)))
        code = (type(self), self.name, self.program, self.source, tuple(self.params.items()))
        return code, launch, self.task.identity(self.types, shapes)

    @property
    def layout(self) -> str:
        return self.task.layout

    @property
    def notes(self) -> list[str]:
        """What a reader should know of how the source was read."""
        shapes_use_them = any(map(callable, (*self._shape, self.own_grid)))
        return self._files.notes({} if shapes_use_them else self.params)

    @property
    def lacks_headers(self) -> bool:
        """Whether it includes a file that was not found."""
        return self._files.lacks_headers

    @cached_property
    def types(self) -> dict[str, Parameter]:
        """The parameters by role."""
        return self.binding.by_role

    @property
    def array_types(self) -> list[np.dtype]:
        """What its pointers point to, where that is known."""
        pointers = (parameter for parameter in self.types.values() if parameter.is_pointer)
        return [pointer.dtype for pointer in pointers if pointer.dtype is not None]

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is launched as the rungs are: dense rows, a grid of tiles, and a float C."""
        has_options = self.own_grid is not None or self.zeroed or self.tensor_maps
        return not has_options and self.task.is_plain(self.types)

    def replace(self: AnyKernel, **attributes: object) -> AnyKernel:
        """A copy with other attributes, such as `task` or `zeroed`."""
        other = copy.copy(self)
        derived = ["types", "is_plain"]
        if type(attributes.get("task", self.task)) is not type(self.task):
            derived += ["binding", "dtype"]
        for name in derived:
            vars(other).pop(name, None)
        vars(other).update(attributes)
        return other

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def precision(self) -> str:
        """The error bound that results are held to, such as "fp32" or "fp16"."""
        own = precision_of(self.dtype)
        if own == "fp64" and FLOAT in self.array_types:
            own = "fp32"
        return self.asked_precision or own

    @property
    def square(self) -> bool:
        """Whether the kernel takes one size for M, K and N."""
        return self.binding.square

    @property
    def tensor_cores(self) -> bool:
        """Whether its own code multiplies on Tensor Cores."""
        return compile_simulated(self.program).uses("mma", "wgmma")

    @property
    def converts(self) -> bool:
        """Whether a call also converts its inputs, and guards against values that do not suit."""
        return False

    @property
    def emulates_fp32(self) -> bool:
        """Whether a call may reach FP32's accuracy on Tensor Cores."""
        return False

    def grid(self, dims: Shape) -> tuple[int, ...]:
        sizes = self.task.sizes(dims)
        if self.own_grid is not None:
            return grid_from(self.own_grid, self.params | by_name(sizes))
        down, across = self.task.tiles(self, sizes)
        return (across, down) if self.rows_on == "y" else (down, across)

    def for_card(self: AnyKernel, device: Device | str | None = None) -> AnyKernel:
        """The kernel with the tile that it has on that GPU. Only a rung's may differ by GPU."""
        return self

    def require_own_code(self) -> None:
        """Refuse a question about code, if the shape decides whose code runs."""

    def unmet_need(self, device: Device) -> str | None:
        """Why another kernel's code would run on that GPU, if it would."""
        return None

    def compiled_for(self, device: Device) -> "Kernel":
        """The kernel whose code that GPU would be given, with no fallback."""
        self.require_own_code()
        if reason := self.unmet_need(device):
            raise InputError(f"{reason}. Name a card that can run it, such as lk.H100.")
        return self.for_card(device)

    def resources(self, device: Device | str | None = None) -> Resources:
        """Registers, spills and static shared memory, on `device` or else on `lk.card()`."""
        self.require_own_code()
        device = backends.card(device)
        return compile_program(self.for_card(device).program, target(device)).resources

    def check_shape(self, sizes: Shape) -> None:
        """Refuse a shape that the kernel is known not to take."""
        if self.square and len(set(sizes)) > 1:
            raise InputError(f"{self.name} takes one size, so M, K, N must be equal; got {sizes}.")
        if not self.task.are_multiples(sizes, self.multiples):
            raise InputError(
                f"{self.name} needs M, K, N to be multiples of {self.multiples}; got {sizes}."
            )

    def resolve(self, dims: object, device: Device | str | None = None) -> Plan:
        """What a call of shape (M, K, N), or of its task's sizes, would run on `device` or here."""
        device = backends.current().device if device is None else backends.card(device)
        sizes = self.task.sizes(dims)
        if self.is_plain:
            return plan_call(self, device, sizes, self.dtype, ALL_BY_ROWS)
        self.check_shape(sizes)
        plan, args = Plan(self, device), self.binding.arguments({})
        for position, parameter in enumerate(self.binding.parameters):
            if parameter.name in self.tensor_maps and isinstance(arg := args[position], Buffer):
                args[position] = Maps(self.tensor_maps[parameter.name], [arg])
        if self.zeroed:
            plan.cleared = [Buffer(name) for name in self.task.output_names(self.types)]
        plan.launch(self.program, self.grid(sizes), self.block, args, self.shared)
        return plan

    def launch_tiles(self, plan: Plan, A: Buffer, B: Buffer, C: Buffer, *extra: Buffer) -> None:
        """Add the main launch: a block for each tile, in slabs where one grid cannot cover M."""
        (M, K), N = A.shape, B.shape[1]
        self.check_shape((M, K, N))
        slab = MAX_GRID_ROWS * self.tile[0]
        for top in range(0, M, slab):
            a, c = A[top : top + slab], C[top : top + slab]
            known = {"A": a, "B": B, "C": c} | {"M": len(a), "K": K, "N": N, "size": N}
            args, grid = [*self.binding.arguments(known), *extra], self.grid((len(a), K, N))
            plan.launch(self.program, grid, self.block, args, self.shared, main=not top)

    def add_launches(self, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
        """All that a plain product takes. A rung may take more than one launch."""
        self.launch_tiles(plan, A, B, C)

    def input_dtype(self, A: Array, B: Array) -> np.dtype:
        """The type that a call converts these matrices to."""
        return self.dtype

    def __call__(
        self, A: Array, B: Array, C: Array, M: int, K: int, N: int, stream: object = None
    ) -> Run:
        """Write `A · B` into C. Each is a matrix or a flat buffer, of `lk.xp` or of PyTorch."""
        return self.run_on(backends.current(), A, B, C, (M, K, N), stream)

    def run_on(
        self, backend: Backend, A: Array, B: Array, C: Array, dims: Dims, stream: object = None
    ) -> Run:
        """As a call, on the given backend."""
        M, K, N = dims = check_dims(dims)
        with backend.on(stream_for(stream, A, B, C)):
            A = as_matrix(backend, "A", A, M, K)
            B = as_matrix(backend, "B", B, K, N)
            return self.multiply(backend, A, B, as_matrix(backend, "C", C, M, N), dims)

    def multiply(self, backend: Backend, A: Array, B: Array, C: Array, dims: Dims) -> Run:
        """Multiply the backend's own matrices, whose shapes are right, on the current stream."""
        if C.dtype.kind != "f" and self.precision != "integer":
            raise InputError(f"C must be a floating-point array, not {C.dtype}.")
        check_writable(C)
        if 0 in dims:
            C[...] = 0
            return Run(Plan(self, backend.device))
        if backend.name == "sim":
            check_product(dims)
        if self.is_plain:
            return call(self, backend, A, B, C, dims)
        problem = self.task.problem_of(self, A, B)
        arrays = problem.arrays(backend.xp)
        run = self.start(backend, problem, arrays)
        copy_into(C, *problem.results(arrays).values())
        return run

    def make_problem(self, sizes: Shape, style: str = "random") -> Problem:
        """Its task at these sizes."""
        return self.task.problem(self.types, sizes, style)

    def start(self, backend: Backend, problem: Problem, arrays: Arrays) -> Run:
        """Run on a problem's arrays, which are already in the kernel's own types and layout."""
        for role, parameter in self.types.items():
            if parameter.name in self.tensor_maps:
                self.tensor_maps[parameter.name].check(arrays[role])
        plan, sizes = self.resolve(problem.sizes, backend.device), problem.sizes
        return backend.run(plan, arrays, problem.numbers, self.task.is_whole_tiles(self, sizes))

    def __repr__(self) -> str:
        return f"<Kernel {self.label}: block {self.block}, tile {self.tile}>"
