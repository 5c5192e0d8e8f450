"""The terms of an exercise: one of kernels/exercises/, or a teacher's own JSON file."""

import dataclasses
import difflib
import json
import math
import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ..compiler.files import read_text
from ..dims import Dims
from ..errors import InputError, LadderError
from ..kernel import Kernel
from ..kernel.grids import parse_formula
from ..kernel.options import as_multiples, launch_shape
from ..paths import KERNELS
from ..problems import BaseTask, Product, Task
from ..tensor_map import TensorMap
from ..tracing import Counts
from .tasks import TASKS

EXERCISES = KERNELS / "exercises"
COUNTS = [name for name in dir(Counts) if not name.startswith("_")]
COUNTS += [
    "barriers_per_step",
    "blocks",
    "shared_bytes",
    "busiest_warp_loads",
    "spill_bytes",
    "stalled_steps",
    "steps_ahead",
]
_LAUNCH = ("block", "tile", "shared", "grid", "layout", "zeroed", "tensor_maps")
RIGHT = "right"  # The tier below all others
_MARKS: dict[str, float] = {"right": 50, "budget": 50}


@dataclass(frozen=True)
class Budget:
    """Limits on counts. One that has a name is a tier."""

    name: str
    at_most: dict[str, float]
    at_least: dict[str, float]

    def missed(self, counts: Counts) -> list[str]:
        over = [key for key, limit in self.at_most.items() if getattr(counts, key) > limit]
        return over + [key for key, limit in self.at_least.items() if getattr(counts, key) < limit]


@dataclass(frozen=True)
class Exercise:
    name: str
    chapter: str  # Empty for a teacher's own
    launch: dict[str, Any]  # The solution's, and that of a submitted file which names none.
    dims: Any  # Where the budget is counted: (M, K, N), or the sizes of its task.
    hints: list[str]
    starter_fails: str  # The fault kind, or the count, that the starter is meant to fail on.
    previous: str | None  # A rung that must fail the budget.
    at_most: dict[str, float] = field(default_factory=dict)
    at_least: dict[str, float] = field(default_factory=dict)
    multiples: Dims = (1, 1, 1)
    dtype: str = "float32"
    marks: dict[str, float] = field(default_factory=_MARKS.copy)
    cell: str = ""  # The name that its %%kernel cell was handed out with
    task: str | None = None  # One of TASKS, in place of the plain product
    tiers: list[Budget] = field(default_factory=list)  # In place of one budget
    also_scaled_by: float = 1  # It must also be right where A and B are this many times as large.
    improve: list[str] | None = None  # The counts that earn marks, if the rest are only conditions

    @classmethod
    def named(cls, name: str | Path) -> "Exercise":
        """The course's exercise of that name, or the terms in that file."""
        is_ours = name in names()
        path = EXERCISES / f"{name}.json" if is_ours else Path(name).expanduser()
        if not (path.suffix.lower() == ".json" or os.path.isfile(path)):
            raise InputError(
                f"There is no exercise {name!r}. Name a .json file of terms, or one of: "
                f"{', '.join(names())}."
            )
        text = read_text(path)
        try:
            terms = _checked(json.loads(text, object_pairs_hook=_without_repeats))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path.name}, line {error.lineno}, is not JSON: {error.msg}."
            ) from None
        except (LadderError, msgspec.ValidationError) as error:
            raise InputError(f"The terms in {path.name} cannot be used. {error}") from None
        unset: dict[str, Any] = {"chapter": "", "hints": [], "starter_fails": "", "previous": None}
        return cls(path.stem if is_ours else path.name, **unset | terms)

    @property
    def is_ours(self) -> bool:
        """Whether it is the course's, and so has a solution to show and a place in `progress`."""
        return self.name in names()

    @property
    def budgets(self) -> list[Budget]:
        """In the order in which they are climbed."""
        return self.tiers or [Budget("", self.at_most, self.at_least)]

    @property
    def counted(self) -> list[str]:
        """The counts that it limits."""
        return list({key: 0 for budget in self.budgets for key in budget.at_most | budget.at_least})

    @property
    def asked(self) -> list[str]:
        """The counts that it asks to improve. Where a starter is wrong, that may be none."""
        if self.improve is None and self.starter_fails:
            return [key for key in self.counted if key == self.starter_fails]
        return self.counted if self.improve is None else self.improve

    def missed(self, counts: Counts) -> list[str]:
        """The counts that are outside the budget, or outside any tier's."""
        return list({key: 0 for budget in self.budgets for key in budget.missed(counts)})

    @property
    def own_task(self) -> Task | None:
        return TASKS[self.task] if self.task else None

    def launched(self, path: str | Path, **options: Any) -> Kernel:
        """The kernel in that file or text, with the exercise's launch and task."""
        return Kernel(path, **launch_options(self.launch), task=self.own_task, **options)

    def solution(self) -> Kernel:
        return self.launched(EXERCISES / f"{self.name}.cu", dtype=None if self.task else self.dtype)


def names() -> list[str]:
    return sorted(path.stem for path in EXERCISES.glob("*.json"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    for key in (other for other in keys if keys.count(other) > 1):
        raise InputError(f'"{key}" is given twice.')
    return dict(pairs)


def _object(what: str, value: Any, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{what} must be an object in braces, not {json.dumps(value)}.")
    for key in (other for other in value if other not in known):
        alike = difflib.get_close_matches(key, known, 1)
        advice = f'Is "{alike[0]}" meant?' if alike else f"It may have: {', '.join(known)}."
        raise InputError(f'{what} has "{key}", which means nothing here. {advice}')
    return value


def _figures(what: str, value: Any, known: Collection[str]) -> dict[str, float]:
    for key, figure in _object(f'"{what}"', value, known).items():
        most = 1 if key.endswith("_share") else math.inf
        if type(figure) not in (int, float) or not 0 <= figure <= most or figure == math.inf:
            span = "from 0 to 1" if most == 1 else "of 0 or more"
            raise InputError(
                f'In "{what}", {key} must be a number {span}, not {json.dumps(figure)}.'
            )
    return dict(value)


class _Launch(msgspec.Struct):
    grid: str = "1"
    layout: str = "rrr"
    zeroed: bool = False


class _Types(msgspec.Struct):
    """Those keys of the terms whose type says all that is asked of them."""

    launch: _Launch
    hints: list[str] = []
    cell: str = ""
    dtype: Literal["float32", "float16", "int8"] = "float32"
    also_scaled_by: Annotated[float, msgspec.Meta(ge=1e-15, le=1e15)] = 1
    tiers: Annotated[list[object], msgspec.Meta(min_length=1)] = []


def _checked(terms: Any) -> dict[str, Any]:
    _object("The file", terms, [key.name for key in dataclasses.fields(Exercise)[1:]])
    for key in ("launch", "dims"):
        if key not in terms:
            raise InputError(f'"{key}" is missing.')
    launch = _object('"launch"', terms["launch"], _LAUNCH)
    typed = msgspec.convert(terms, _Types)
    if "block" not in launch or launch.keys().isdisjoint(("tile", "grid")):
        raise InputError('"launch" needs "block", and "tile" or else "grid".')
    launch_shape((launch["block"], launch.get("tile", 16), launch.get("shared", 0)), {})
    launch_options(launch)
    parse_formula(typed.launch.grid)

    multiples, product = as_multiples(terms.get("multiples", 1)), Product(typed.launch.layout)
    task: BaseTask = product if terms.get("task") is None else _task(terms["task"])
    dims = task.sizes(terms["dims"])
    task.check_simulated(dims)
    if not task.are_multiples(dims, multiples):
        raise InputError(f'"dims" must be multiples of "multiples", which is {list(multiples)}.')
    if typed.dtype == "int8" and not terms.get("task"):
        raise InputError('A "dtype" of "int8" is for a "task", and not for the plain product.')
    if typed.also_scaled_by != 1 and terms.get("task"):
        raise InputError('"also_scaled_by" is for the plain product, and not for a "task".')

    if "tiers" in terms:
        terms = terms | {"tiers": _tiers(terms)}
    else:
        _budget("", terms)
    limited = [*terms.get("at_most", {}), *terms.get("at_least", {})]
    improve = terms.get("improve", [])
    if not isinstance(improve, list) or any(count not in limited for count in improve):
        raise InputError('"improve" must be a list of counts from "at_most" and "at_least".')
    if _figures("marks", terms.get("marks", _MARKS), _MARKS).keys() != _MARKS.keys():
        raise InputError('"marks" needs both "right" and "budget".')
    return {**terms, "dims": dims, "multiples": multiples}


def _task(name: Any) -> Task:
    if name not in list(TASKS):
        raise InputError(f'"task" must be one of {", ".join(TASKS)}, not {json.dumps(name)}.')
    return TASKS[name]


def _budget(name: str, terms: dict[str, Any]) -> Budget:
    most, least = (_figures(key, terms.get(key, {}), COUNTS) for key in ("at_most", "at_least"))
    if not (most or least):
        where = f' for "{name}"' if name else ""
        raise InputError(f'There is no budget{where}. Give "at_most" or "at_least" a count.')
    for key in (other for other in least if least[other] > most.get(other, math.inf)):
        raise InputError(f"No kernel has at least {least[key]} and at most {most[key]} {key}.")
    return Budget(name, most, least)


def _tiers(terms: dict[str, Any]) -> list[Budget]:
    if terms.get("at_most") or terms.get("at_least"):
        raise InputError('With "tiers", each "at_most" and "at_least" belongs inside a tier.')
    tiers: list[Budget] = []
    for entry in terms["tiers"]:
        name = _object("A tier", entry, ("name", "at_most", "at_least")).get("name")
        if not isinstance(name, str) or name in ("", RIGHT, *(tier.name for tier in tiers)):
            raise InputError(f'Each tier needs a "name" of its own, other than "{RIGHT}".')
        tiers.append(_budget(name, entry))
    return tiers


def launch_options(launch: dict[str, Any]) -> dict[str, Any]:
    """A launch as terms write it, as `Kernel` takes it."""
    try:
        maps = {name: TensorMap(*form) for name, form in launch.get("tensor_maps", {}).items()}
    except (AttributeError, TypeError):
        raise InputError('"tensor_maps" must be such as {"A": [64, 64, 128, "fp16"]}.') from None
    return launch | {"tensor_maps": maps}


def spell_launch(launch: dict[str, Any]) -> str:
    """The same, as `%%kernel` takes it."""

    def text(value: object) -> str:
        return shlex.quote(",".join(map(str, value)) if isinstance(value, list) else str(value))

    options = []
    for key, value in launch.items():
        if key == "tensor_maps":
            for name, form in value.items():
                if form and isinstance(form[0], list):  # A box of more than two dimensions
                    form = ["x".join(map(str, [*form[0], *form[1:2]])), *form[2:]]
                options.append(f"--tensor-map {name}={text(form)}")
        elif value:
            options.append(f"--{key}" if value is True else f"--{key} {text(value)}")
    return " ".join(options)
