"""A benchmark's result: as a table, as a plot, and in a file."""

import functools
import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ..device import H100, Device
from ..dims import Shape, Sizes, by_name, check_dims
from ..display import Table, note
from ..errors import InputError, spell_sizes
from ..kernel import Kernel
from ..paths import write_atomically
from . import recording
from .counted import NO_SPEED, Counted, count_kernels, counts_table
from .recording import FORMAT_VERSION, NO_RECORDING, Origin

if TYPE_CHECKING:
    from ..drawing.canvas import Picture


@dataclass(frozen=True)
class Row:
    """One timed kernel. `precision` and `tensor_cores` describe what really ran."""

    label: str
    ran: str
    fallback: str | None
    includes: str  # "compute-only", or "end-to-end" where conversions and guards are in the time
    precision: str
    tensor_cores: bool
    is_cublas: bool
    ms: float
    spread: float  # The interquartile range over the median.
    tflops: float
    baseline: str  # The cuBLAS row of the same precision, a copy's, or the task's own.
    ratio: float
    error: float  # Relative Frobenius error against the float64 product.
    key: str = ""
    gbps: float = 0  # In place of `tflops`, for a task whose FLOPs are not known

    @property
    def speed(self) -> float:
        return self.gbps or self.tflops

    @property
    def unit(self) -> str:
        return "GB/s" if self.gbps else "TFLOP/s"

    def saved(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value or name != "gbps"}

    @property
    def arithmetic(self) -> str:
        if not self.precision:
            return "the task's own baseline"
        if self.precision == "fp32":
            return "FP32 emulated on Tensor Cores" if self.tensor_cores else "FP32"
        return self.precision.upper() + (" on Tensor Cores" if self.tensor_cores else "")


class _Saved(msgspec.Struct):
    """What a file must hold, beside its version and origin."""

    dims: list[int] | dict[str, int | float]
    rows: tuple[Row, ...]
    missing: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Benchmark:
    """The rows of one run, cuBLAS first. `missing` names the kernels that have no recording.

    If there are any, it also shows `counts`, which claim no time.
    """

    dims: Shape
    rows: tuple[Row, ...]
    origin: Origin | None
    missing: tuple[str, ...] = ()
    _compared: tuple[Kernel, ...] = field(default=(), compare=False)

    @functools.cached_property
    def counts(self) -> list[Counted]:
        """Where a recording is missing: the kernels' `counts` at one small shape, and their `fit`.

        They are made when first asked for, and are not saved.
        """
        return count_kernels(self._compared, self.dims)

    def __getitem__(self, kernel: str | Kernel) -> Row | None:
        """The row of a kernel or a label, or None if it has no recording."""
        if not isinstance(kernel, str | Kernel):
            raise InputError(
                f'A benchmark is indexed by a Kernel or a label, such as "tiled", not {kernel!r}. '
                "Its rows in order are `.rows`."
            )
        name, wanted = ("label", kernel) if isinstance(kernel, str) else ("key", kernel.key)
        return next((row for row in self.rows if getattr(row, name) == wanted), None)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    @property
    def card(self) -> Device:
        """The GPU whose speeds these are. For a recording, that may not be yours."""
        return self.origin.device if self.origin else H100

    @property
    def _has_other_peers(self) -> bool:
        """Whether a task has its own baseline, or counts FLOPs beside a copy."""
        copies = {row.key for row in self.rows if row.precision == "bytes"}
        return any(not row.precision or (row.tflops and row.baseline in copies) for row in self)

    def table(self) -> Table:
        notes = [f"{spell_sizes(self.dims)}. {self.origin or NO_RECORDING}"]
        units = list(dict.fromkeys(row.unit for row in self.rows))
        units = units or ["GB/s" if isinstance(self.dims, Sizes) else "TFLOP/s"]
        cells = []
        for row in self.rows:
            label = row.label + (f" → {row.ran}" if row.fallback else "")
            if row.fallback:
                notes.append(f"{row.label} fell back to {row.ran}: {row.fallback}.")
            elif row.ran not in row.label:  # auto's rung, or a rung's tile for this GPU
                notes.append(f"{row.label} chose {row.ran}.")
            ratio = f"{row.ratio:.2f} × {row.baseline.removeprefix('cuBLAS ').split(',')[0]}"
            time = f"{row.ms:.4g} ±{row.spread / 2:.1%}"
            kind = f"{row.arithmetic}, {row.includes}" if row.tensor_cores else row.arithmetic
            speed = f"{row.speed:.1f} {row.unit}" if len(units) > 1 else f"{row.speed:.1f}"
            cells.append([label, speed, ratio, time, f"{row.error:.1e}", kind])
        if self.origin and self.missing:
            notes.append(f"No recording: {', '.join(self.missing)}.")
        if self.missing:
            notes.append("lk.review(kernel) needs no GPU, and says what a kernel wastes.")
        beside = "of a copy" if units == ["GB/s"] else "of cuBLAS"
        if self._has_other_peers:
            beside = "of its baseline"
        headers = ["kernel", " or ".join(units), beside, "ms", "error", "what ran"]
        return Table(headers, cells, "\n".join(notes))

    def plot(self) -> "Picture":
        from ..drawing import speeds as drawn  # Matplotlib is slow to load.

        in_bytes = any(row.gbps for row in self.rows)
        if in_bytes or self._has_other_peers or isinstance(self.dims, Sizes):
            if not self.rows:
                raise InputError(f"There is nothing to plot. {NO_RECORDING}")
            unit = self.rows[-1].unit if self._has_other_peers or not in_bytes else "GB/s"
            speeds = {row.label: row.speed for row in self.rows if row.unit == unit}
            return drawn.bars(speeds, f"{unit} with {spell_sizes(self.dims)}", (), str(self.origin))
        return drawn.ladder(self)

    def to_json(self) -> str:
        keys = "\n".join(row.key for row in self.rows if not row.is_cublas)
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "dims": by_name(self.dims) if isinstance(self.dims, Sizes) else self.dims,
                **(self.origin.saved() if self.origin else {}),
                "kernels_hash": hashlib.sha256(keys.encode()).hexdigest()[:16],
                "rows": [row.saved() for row in self.rows],
                "missing": self.missing,
            }
        )

    def save(self, path: str | Path) -> None:
        """Write JSON with the format version, GPU, driver, libraries, date and kernels' hash."""
        try:
            write_atomically(path, self.to_json() + "\n")
        except (OSError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot write {path}: {getattr(error, 'strerror', error)}."
            ) from error

    @classmethod
    def load(cls, path: str | Path) -> "Benchmark":
        """Read what `save` wrote, or one line of `ladderkit bench --json`."""
        try:
            saved = json.loads(Path(path).read_bytes())  # It takes what PowerShell's > writes, too.
            recording.check_format(saved, "it")
            body, origin = msgspec.convert(saved, _Saved), None
            if "card" in saved:
                origin = msgspec.convert(saved | {"recorded": True}, Origin)
                if origin.limits:
                    _ = origin.device  # Damage is an error here, and not at the first use.
            dims = Sizes.of(body.dims) if isinstance(body.dims, dict) else check_dims(body.dims)
            return cls(dims, body.rows, origin, body.missing)
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"{path} is not a saved benchmark: {error}") from error

    def __repr__(self) -> str:
        times = self.table()
        if not self.counts:
            return repr(times).strip("\n")
        return f"{times if self.rows else times.caption}\n\n{counts_table(self.counts, NO_SPEED)}"

    def _repr_html_(self) -> str:
        times = self.table()
        if not self.counts:
            return times._repr_html_()
        above = times._repr_html_() if self.rows else note(times.caption)
        return above + counts_table(self.counts, NO_SPEED)._repr_html_()
