"""A benchmark's rows, on a GPU: each result is checked, then timed beside its baseline."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm import tqdm

from ..dims import Dims, check_dims
from ..errors import Fault, KernelFault
from ..kernel import Kernel, Product
from ..kernel.elements import decode, encode
from ..ladder.rungs import row_named
from ..runtime import backend as backends
from ..runtime import cublas
from ..verification import require_sound
from ..verification.accuracy import Error, Reference
from ..verification.expectations import expectations
from .results import Row
from .timing import Timing, time_call

Check = Callable[[str], Error]  # Given the precision of what ran


def random_operands(dims: Dims) -> tuple[Any, Any, Any]:
    """A and B from N(0,1), and an unwritten C, as `lk.xp` arrays. The same on every call."""
    M, K, N = check_dims(dims)
    xp, generator = backends.current().xp, np.random.default_rng(0)
    with backends.current().on(None):
        A, B, C = (xp.empty(shape, np.float32) for shape in ((M, K), (K, N), (M, N)))
    for matrix in (A, B):
        matrix[...] = xp.asarray(generator.standard_normal(matrix.shape, np.float32))
    return A, B, C


def has_cublas_like(kernel: Kernel) -> bool:
    """Whether cuBLAS is its baseline. Otherwise a copy is."""
    return kernel.task.multiplies and kernel.precision in cublas.LABELS


def measure_rows(
    kernels: list[Kernel], precisions: list[str], dims: Dims, warmup: int, repeats: int
) -> list[Row]:
    """cuBLAS at each of `precisions`, and then the kernels."""
    for kernel in kernels:
        require_sound(kernel, dims)
    bench = _Bench(dims, functools.partial(time_call, warmup=warmup, repeats=repeats))
    for precision in precisions:
        bench.add_cublas(precision)
    for kernel in progress(kernels, "Timing"):
        bench.add_kernel(kernel)
    return bench.rows


class _Bench:
    """One run. Its products share their operands, and the float64 product of those."""

    def __init__(self, dims: Dims, time: Callable[..., Timing]) -> None:
        self._dims, self._time, self._gpu = dims, time, backends.current()
        self._converted: dict[str, list[Any]] = {}
        self.rows: list[Row] = []

    @functools.cached_property
    def _operands(self) -> tuple[Any, Any, Any]:
        return random_operands(self._dims)

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(*self._operands[:2])

    def _product(self, inputs: np.dtype[Any], output: Any) -> tuple[list[Any], Check]:
        A, B, C = self._operands
        if inputs.str not in self._converted:
            self._converted[inputs.str] = [encode(A, inputs), encode(B, inputs)]
        C = C.astype(output, copy=False)
        C.fill(np.nan)
        return [*self._converted[inputs.str], C], functools.partial(self._reference.error, C)

    def add_cublas(self, precision: str) -> None:
        (A, B, C), check = self._product(*cublas.TYPES[precision])
        call, label = functools.partial(cublas.gemm, A, B, C, precision), cublas.LABELS[precision]
        self._add(label, label, call, check, _what_ran(None, call(), label, precision, self._dims))

    def add_kernel(self, kernel: Kernel) -> None:
        moved = 0
        if kernel.is_plain:
            (A, B, C), check = self._product(kernel.takes, np.float32)
            call: Callable[[], Any] = functools.partial(kernel, A, B, C, *self._dims)
        else:
            if isinstance(kernel.task, Product) and has_cublas_like(kernel):
                problem = kernel.task.of(kernel.types, *self._operands[:2])
            else:
                problem = kernel.pose(self._dims)
            values = problem.values(self._gpu.xp)
            call = functools.partial(kernel.start, self._gpu, problem, values)
            moved = 0 if has_cublas_like(kernel) else problem.bytes_moved

            def check(precision: str) -> Error:
                expected = expectations(kernel, problem, precision, self._gpu.xp)
                errors = (
                    expected[name].error(decode(each.within(values[name]), each.dtype))
                    for name, each in problem.outputs.items()
                )
                return max(errors, key=lambda error: (not error.ok, error.frobenius))

        facts = _what_ran(kernel, call(), kernel.label, kernel.precision, self._dims)
        self._add(kernel.label, kernel.key, call, check, facts, moved)

    def _add_copy(self, moved: int) -> str:
        """A copy that reads half of these bytes and writes the other half. Gives its label."""
        label, xp = f"copy, {moved / 1e6:.4g} MB moved", self._gpu.xp
        if all(row.label != label for row in self.rows):
            source = xp.ones(max(1, moved // 2), np.uint8)
            call = functools.partial(xp.copyto, xp.empty_like(source), source)
            facts = _what_ran(None, None, label, "bytes", self._dims) | {"tensor_cores": False}
            self._append(label, label, call, 0.0, facts, label, moved)
        return label

    def _add(
        self,
        label: str,
        key: str,
        call: Callable[[], Any],
        check: Check,
        facts: dict[str, Any],
        moved: int = 0,
    ) -> None:
        error = check(facts["precision"])
        if not error.ok:
            message = f"{label} is not timed: its error is {error.worst:.3g} times the bound."
            raise KernelFault(Fault("wrong-result", None, message, dims=self._dims))
        like = cublas.like(facts["precision"], self._gpu.device)
        baseline = self._add_copy(moved) if moved else cublas.LABELS[like]
        self._append(label, key, call, error.frobenius, facts, baseline, moved)

    def _append(
        self,
        label: str,
        key: str,
        call: Callable[[], Any],
        error: float,
        facts: dict[str, Any],
        baseline: str,
        moved: int,
    ) -> None:
        timing = self._time(call)
        baseline_ms = next((row.ms for row in self.rows if row.key == baseline), timing.ms)
        flops = 0 if moved else 2 * math.prod(self._dims)
        self.rows.append(
            Row(
                label=label, key=key, is_cublas=key in cublas.LABELS.values(), error=error,
                ms=timing.ms, spread=timing.spread, tflops=flops / timing.ms / 1e9,
                gbps=moved / timing.ms / 1e6, baseline=baseline, ratio=baseline_ms / timing.ms,
                **facts,
            )
        )  # fmt: skip


def _what_ran(
    kernel: Kernel | None, run: Any, label: str, precision: str, dims: Dims
) -> dict[str, Any]:
    """The fields of a Row that depend on which code produced C. No kernel means a baseline."""
    ran, fallback, includes = label, None, "compute-only"
    device = backends.current().device
    tensor_cores = precision == "fp16" or (precision in ("tf32", "bf16") and device.has_tf32)
    if kernel is not None:
        ran, fallback, planned = run.ran, run.fallback, kernel.resolve(dims).kernel
        if not fallback and planned is not kernel:
            ran = planned.label
        if kernel.converts or planned.converts or kernel.zeroed:
            includes = "end-to-end"
        actual = row_named(run.ran).default if fallback else planned
        precision, tensor_cores = actual.precision, actual.tensor_cores
    return {
        "ran": ran, "fallback": fallback, "includes": includes,
        "precision": precision, "tensor_cores": tensor_cores and device.has_tensor_cores,
    }  # fmt: skip


def progress(items: list[Any], description: str) -> Any:
    """Show a bar on stderr once a run has taken a second, and remove it at the end."""
    return tqdm(items, desc=description, delay=1, leave=False)
