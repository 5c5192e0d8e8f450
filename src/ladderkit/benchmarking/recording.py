"""Record and replay. Whatever needs the hardware is measured on a GPU, or else looked up.

While LADDERKIT_RECORD names a folder, each measurement is also saved there as one JSON file.
`make record` moves those into the package's `recordings` folder.
"""

import contextlib
import datetime
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .. import compiler
from ..cards import listed
from ..device import H100, Device
from ..dims import Shape, Sizes, check_dims
from ..display import Table, Tabular
from ..errors import InputError
from ..kernel import Kernel
from ..paths import PACKAGE, write_atomically
from ..runtime import backend as backends
from ..runtime import cublas
from .shapes import SUITE

FORMAT_VERSION = 1
VARIABLE = "LADDERKIT_RECORD"
RECORDINGS = PACKAGE / "recordings"
NO_RECORDING = "No recording: this needs a GPU, and the course has not recorded it."

ByKey = Mapping[str, Sequence[Kernel]]  # The kernels behind each value of a run


@dataclass(frozen=True)
class Origin:
    """Where and when something was measured."""

    card: str
    date: str
    driver: str = ""
    libraries: dict[str, str] = field(default_factory=dict)
    recorded: bool = False  # True when it was not measured by this process.
    rehearsed: str = ""  # The GPU whose limits and PTX it kept to, if not its own.
    limits: dict[str, Any] = field(default_factory=dict)  # Of a GPU that is not in the table

    def __str__(self) -> str:
        said = f"{'Recorded' if self.recorded else 'Measured'} on {self.card}, {self.date}."
        caveat = f" It was rehearsing {self.rehearsed}, whose speed this does not show."
        return said + caveat if self.rehearsed else said

    def saved(self) -> dict[str, Any]:
        optional = ("rehearsed", "limits")
        return {key: value for key, value in asdict(self).items() if value or key not in optional}

    @property
    def device(self) -> Device:
        """The GPU, from the table or else as its driver described it."""
        if self.limits:
            return Device(**{**self.limits, "capability": tuple(self.limits["capability"])})
        try:
            return backends.card(self.card)
        except InputError:
            raise InputError(
                f"This was saved on {self.card} without that GPU's limits, and the table does "
                "not have them. Its name is `.origin.card`. Saved again on that GPU, it has both."
            ) from None

    @classmethod
    def here(cls) -> "Origin":
        real, today = backends.installed_card(), datetime.date.today().isoformat()
        rehearsed = backends.card().name if backends.current().device != real else ""
        limits = {} if listed(real.name) else asdict(real)
        return cls(real.name, today, *_versions(), rehearsed=rehearsed, limits=limits)


@functools.cache
def _versions() -> tuple[str, dict[str, str]]:
    import cupy
    import numpy

    supported = cupy.cuda.runtime.driverGetVersion()
    driver = f"CUDA {supported // 1000}.{supported % 1000 // 10}"
    try:
        from cuda.bindings import nvml

        nvml.init_v2()
        driver = f"{nvml.system_get_driver_version()} ({driver})"
    except Exception:  # noqa: S110 (older bindings have no NVML; the CUDA version still says much)
        pass
    return driver, {
        "cupy": cupy.__version__,
        "numpy": numpy.__version__,
        "cublas": str(cublas.version()),
        "nvrtc": "{}.{}".format(*compiler.version()),
    }


def check_format(saved: Any, source: object) -> None:
    version = saved.get("format_version") if isinstance(saved, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}; this ladderkit reads {FORMAT_VERSION}."
        )


def _destination() -> str:
    return os.environ.get(VARIABLE, "")


def is_on() -> bool:
    """Whether the course is being recorded."""
    return bool(_destination())


def _launches(kernels: Sequence[Kernel], dims: Shape | None) -> str:
    """A hash of what these kernels would launch on the book's GPU.

    A key holds a kernel's code and tile. This holds its rules: its fallback, and its grid.
    """
    plans = []
    for kernel, shape in itertools.product(kernels, [dims] if dims else SUITE):
        with contextlib.suppress(InputError):  # A shape that it refuses
            plan = kernel.resolve(shape, H100)
            plans.append((plan.kernel.key, plan.grid))
    return hashlib.sha256(repr(plans).encode()).hexdigest()[:12]


def store(
    label: str,
    dims: Shape | None,
    values: dict[str, Any],
    origin: Origin,
    kernels: ByKey | None = None,
) -> None:
    """Save one run's values by key, if a recording is being made."""
    if not is_on():
        return
    run = {"format_version": FORMAT_VERSION, "label": label, "dims": dims}
    name = hashlib.sha256(json.dumps([run, sorted(values)]).encode()).hexdigest()[:12]
    launches = {key: _launches(group, dims) for key, group in (kernels or {}).items()}
    Path(_destination()).mkdir(parents=True, exist_ok=True)
    text = json.dumps({**run, "origin": origin.saved(), "values": values, "launches": launches})
    write_atomically(Path(_destination(), f"{name}.json"), text + "\n")


@functools.cache
def _runs(folder: Path) -> list[dict[str, Any]]:
    runs = []
    for path in sorted(folder.rglob("*.json")):
        runs.append(json.loads(path.read_text(encoding="utf-8")))
        check_format(runs[-1], path)
    return runs


def replay(
    label: str, dims: Shape | None, keys: Iterable[str], kernels: ByKey | None = None
) -> tuple[dict[str, Any], Origin | None]:
    """The one recorded run that holds most of `keys`. Runs are never mixed.

    A value is left out if its `kernels` would now launch something else.
    """
    wanted, shape = set(keys), list(dims) if dims else None
    now = {key: _launches(group, dims) for key, group in (kernels or {}).items()}
    found = []
    for run in _runs(RECORDINGS):
        if (run["label"], run["dims"]) == (label, shape):
            stale = {
                key for key, then in run.get("launches", {}).items() if now.get(key, then) != then
            }
            values = {key: value for key, value in run["values"].items() if key not in stale}
            if wanted & values.keys():
                found.append((values, run["origin"]))
    if not found:
        return {}, None
    values, origin = max(found, key=lambda run: (len(wanted & run[0].keys()), -len(run[0])))
    return values, Origin(**{**origin, "recorded": True})


@dataclass(frozen=True, repr=False)
class Measurement(Tabular):
    """A value from a GPU and its origin. Both are None where there is no recording."""

    value: Any
    origin: Origin | None

    def _table(self) -> Table:
        caption = str(self.origin or NO_RECORDING)
        if not isinstance(self.value, dict):
            return Table([""], [] if self.value is None else [[_cell(self.value)]], caption)
        rows = {k: v if isinstance(v, dict) else {"": v} for k, v in self.value.items()}
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        cells = [[name, *(_cell(row.get(c, "")) for c in columns)] for name, row in rows.items()]
        return Table(["", *columns], cells, caption)


def _cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    return round(value) if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def measure(
    label: str,
    function: Callable[[], object],
    kernels: Sequence[Kernel] = (),
    dims: Any = None,
    *,
    live: bool = True,
) -> Measurement:
    """See `lk.measure`."""
    if not callable(function):
        raise InputError(
            f"measure calls its function itself: pass `f`, not `f()`; got {function!r}."
        )
    key = " + ".join(kernel.key for kernel in kernels)
    if isinstance(dims, Mapping) and kernels:
        dims = kernels[0].task.sizes(dims)
    elif dims is not None and not isinstance(dims, Sizes):
        dims = check_dims(dims)
    if not (live and backends.has_gpu()):
        values, origin = replay(label, dims, [key], {key: kernels})
        return Measurement(values.get(key), origin)
    value = json.loads(json.dumps(function(), default=lambda number: number.tolist()))
    origin = Origin.here()
    store(label, dims, {key: value}, origin, {key: kernels})
    return Measurement(value, origin)
