"""What `verify` returns, as data, as text and as HTML."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from ..dims import Shape, Sizes, by_name
from ..display import Html, Report, Table, folded, prose
from ..errors import Fault
from ..kernel import Kernel
from ..problems import pointers
from ..problems.accuracy import Error
from .trial import Trial

if TYPE_CHECKING:
    from ..drawing.canvas import Picture


@dataclass(repr=False)
class Verdict(Report):
    """Whether a kernel is right (`ok`), and its `faults`, the root first."""

    kernel: Kernel
    trials: list[Trial] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # Hints take further runs, so they stand here as a function until someone reads `notes`.
    noted: list[str | Callable[[], list[str]]] = field(default_factory=list)
    not_simulated: str | None = None  # Why the simulator could not run it.
    decided: bool = True  # False if neither the simulator nor a GPU could run it.
    drawn: Trial | None = None  # The trial whose wrong elements are pictured.

    def __post_init__(self) -> None:
        self.label = self.kernel.label
        self.noted += [] if self.kernel.trusted else self.kernel.notes

    @cached_property
    def notes(self) -> list[str]:
        """Warnings, and hints at what the kernel may have been meant for."""
        return [note for each in self.noted for note in (each() if callable(each) else [each])]

    @property
    def ok(self) -> bool:
        return self.decided and not self.faults

    def __bool__(self) -> bool:
        return self.ok

    @property
    def shapes(self) -> list[Shape]:
        """Every shape that was tried."""
        return list(dict.fromkeys(trial.dims for trial in self.trials))

    @property
    def ran(self) -> str:
        """The kernel, or kernels, that really produced the results."""
        return " and ".join(dict.fromkeys(trial.ran for trial in self.trials))

    @property
    def fallback(self) -> str | None:
        """None, or why another kernel ran on some shape."""
        return next((trial.fallback for trial in self.trials if trial.fallback), None)

    @property
    def not_tried(self) -> str | None:
        """What a pass of a reader's kernel says nothing about."""
        if self.kernel.trusted or not self.ok:
            return None
        names = by_name(self.shapes[0])
        largest = Sizes.of({name: max(by_name(x)[name] for x in self.shapes) for name in names})
        untried = ", ".join(["its launcher or any other host code", *self.kernel.task.untried()])
        past = f"sizes past {largest}" if largest else "other sizes"
        return f"Not tried: {untried}, and {past}."

    @property
    def picture(self) -> "Picture | None":
        """Which elements of the output are wrong, if that is the fault."""
        found = self.drawn.mismatch if self.drawn else None
        return self.kernel.task.picture(found, self.kernel.tile) if found else None

    @property
    def table(self) -> Table:
        """One row for each run."""
        rows = [
            [_shape(trial.dims), trial.inputs, trial.where, trial.ran, _outcome(trial)]
            + [_share(trial.error), _share(trial.cublas)]
            for trial in self.trials
        ]
        sizes = "×".join(by_name(self.shapes[0]) if self.trials else "MKN")
        headers = [sizes, "inputs", "where", "ran", "result", "error", "cuBLAS's"]
        keep = None if any(trial.cublas for trial in self.trials) else -1
        caption = "The error is the worst element's, as a share of its bound."
        return Table(headers[:keep], [row[:keep] for row in rows], caption)

    def _headline(self) -> str:
        places = dict.fromkeys(trial.where for trial in self.trials)
        where = " and ".join(("in " if "simulator" in place else "on ") + place for place in places)
        if not self.decided:
            return f"{self.label}: not simulated, and there is no GPU to decide."
        subject = f"{self.label}:"
        if not self.trials:
            return f"{subject} failed, before any run."
        if all(trial.fallback for trial in self.trials):
            subject = f"{self.label} did not run; {self.ran}, in its place,"
        if self.faults:
            return f"{subject} failed {where}."
        shapes = self.shapes
        tried = _shape(shapes[0]) if len(shapes) == 1 else f"{len(shapes)} shapes"
        tried = tried or "its case"
        return f"{subject} passed {tried} {where}."

    def _remarks(self) -> list[str]:
        remarks = []
        if self.ok:
            measured = [(trial.error.worst, trial) for trial in self.trials if trial.error]
            worst, trial = max(measured, key=lambda pair: pair[0])
            cublas = [trial.cublas.worst for trial in self.trials if trial.cublas]
            beside = f" (cuBLAS SGEMM: {_percent(max(cublas))})" if cublas else ""
            bound = self.kernel.task.describe_bound(trial.precision, beside)
            remark = f"Its worst error is {_percent(worst)} of the {bound}."
            remarks.append(remark if trial.precision != "integer" or worst else "It is exact.")
        for ran in dict.fromkeys(trial.ran for trial in self.trials if trial.fallback):
            fallen = [trial for trial in self.trials if trial.fallback and trial.ran == ran]
            count = len({trial.dims for trial in fallen})
            which = _shape(fallen[0].dims) + (f" and {count - 1} more" if count > 1 else "")
            remarks.append(f"At {which}, {ran} ran instead: {fallen[0].fallback}.")
        if self.faults and self.trials:
            remarks += filter(None, [pointers.doubt(self.kernel, self.trials[0].dtypes)])
        if self.not_simulated:
            alone = " The hardware alone decided, and it can hide races." if self.decided else ""
            remarks.append(f"Not simulated: {self.not_simulated}{alone}")
        return [*remarks, *self.notes, *filter(None, [self.not_tried])]

    def _sections(self, as_html: bool) -> list[object]:
        if not as_html:
            return [*self.faults, *self._remarks()]
        remarks = [x if "\n" in x else Html(f"<p>{prose(x)}</p>") for x in self._remarks()]
        runs = [Html(folded("Each run", self.table._repr_html_()))] if self.trials else []
        return [*self.faults, *filter(None, [self.picture]), *remarks, *runs]

    def _gap(self) -> str:
        return "\n\n" if self.faults else "\n"

    def _style(self) -> str:
        color = "#2e8540" if self.ok and not self.fallback else "#d1392e" if self.faults else "#c80"
        return f"border-left:4px solid {color};padding-left:0.8em"


def _shape(dims: Shape) -> str:
    return "×".join(map(str, dims))


def _outcome(trial: Trial) -> str:
    if trial.fault:
        return trial.fault.kind
    if trial.mismatch:
        return "unwritten" if trial.mismatch.unwritten.any() else "wrong-result"
    return "passed" if trial.inputs == "random" else "exact"


def _share(error: Error | None) -> str:
    return _percent(error.worst) if error else "–"


def _percent(share: float) -> str:
    if not share < 100:
        return "–"
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.0%}"
