"""Sliders over a function from their values to HTML, in a live form and a static one."""

import asyncio
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from ..benchmarking import recording
from ..display import message, prose
from ..errors import InputError, LadderError
from .stored import describe, stored_form

State = dict[str, Any]
Choices = Mapping[str, Sequence[Any]]

_SETTLE_SECONDS = 0.05


def explain(problem: object) -> str:
    """Why there is nothing to show, in the place where it would have been."""
    return message(
        problem, "lk-problem", "line-height:1.4;padding:0.6em;border-left:4px solid #d55e00"
    )


def headline(text: str) -> str:
    """The figure to watch. It stands right under the sliders, and the book reads it aloud."""
    return f'<p class="lk-speed">{prose(text)}</p>'


def _spelling(text: str) -> object:
    """512, 512^3 and 512x512x512 all mean 512³, and 0.01 means 1e-2."""
    text = re.sub(r"[\s()]|\^3$|³$", "", text.strip().lower())
    sizes = re.split("[x×*,]", text)
    try:
        return tuple(map(float, sizes[:1] if len(sizes) == 3 and len(set(sizes)) == 1 else sizes))
    except ValueError:
        return text


def side_by_side(*parts: Any) -> str:
    """Pictures and tables in as many columns as fit."""
    cells = "".join(
        f'<div style="flex:1 1 290px;min-width:0;max-width:440px">{part._repr_html_()}</div>'
        for part in parts
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:12px">{cells}</div>'


class Experiment:
    """Sliders, and a view that follows them.

    `sliders` holds them by name, `set(name=value)` moves them from code, and `html` is the view.
    """

    def __init__(
        self,
        choices: Choices,
        start: State,
        render: Callable[[State], str],
        frames: Sequence[State] = (),
        brief: Callable[[State], str] | None = None,
    ) -> None:
        """The book keeps `frames` and the start. Given `brief`, it keeps that of the others."""
        self._render, self._frames, self._start = render, with_start(start, frames), start
        self._slider_values, self._brief = choices, brief
        self._pending: asyncio.TimerHandle | None = None
        self._muted = False
        self.sliders = {
            name: widgets.SelectionSlider(
                options=[(str(value), value) for value in values],
                value=start[name],
                description=name,
                continuous_update=False,
                readout=False,  # It can be typed in, and then ignores what was typed.
                layout={"width": "240px"},
            )
            for name, values in choices.items()
        }
        for slider in self.sliders.values():
            slider.observe(self._moved, "value")
        self._status, self._view = widgets.HTML(layout={"min_height": "28px"}), widgets.HTML()
        rows = [widgets.HBox([slider, self._readout(slider)]) for slider in self.sliders.values()]
        self._controls = widgets.Box(rows, layout={"flex_flow": "row wrap"})
        self.widget = widgets.VBox([self._controls, self._status, self._view])
        self.widget.add_class("lk-explorer")
        self._view.add_class("jp-RenderedHTMLCommon")  # Tables then look like ordinary output.
        self._answer()

    def _readout(self, slider: Any) -> Any:
        """A box that shows a slider's value, and moves it to one that is typed."""
        # Not `slider.label`, which ipywidgets leaves empty if the slider starts at its first stop.
        box = widgets.Text(str(slider.value), continuous_update=False, layout={"width": "96px"})
        box.add_class("lk-readout")

        def typed(change: Any) -> None:
            labels = [label for label, _ in slider.options]
            found = [label for label in labels if _spelling(label) == _spelling(change.new)]
            if found:
                slider.label = found[0]
            box.value = str(slider.value)
            refusal = f"{slider.description} stops at {', '.join(labels)}, not at {change.new}."
            self._status.value = "" if found else escape(refusal)

        slider.observe(lambda change: setattr(box, "value", change.new), "label")
        box.observe(typed, "value")
        return box

    @property
    def state(self) -> State:
        return {name: slider.value for name, slider in self.sliders.items()}

    @property
    def html(self) -> str:
        return str(self._view.value)

    def set(self, **values: object) -> None:
        """Move several sliders at once, and wait for the answer."""
        for name, value in values.items():
            if name not in self.sliders:
                raise InputError(
                    f"There is no slider {name}. There are: {', '.join(self.sliders)}."
                )
            slider_values = [stop for _, stop in self.sliders[name].options]
            if value not in slider_values:
                raise InputError(
                    f"{name} stops at {', '.join(map(str, slider_values))}, not at {value!r}."
                )
        self._muted = True
        for name, value in values.items():
            self.sliders[name].value = value
        self._muted = False
        self._answer()

    def _moved(self, _change: object) -> None:
        """Answer once the sliders rest, so that moves made during a compilation collapse to one."""
        if self._muted:
            return
        if self._pending:
            self._pending.cancel()
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # Outside a notebook nothing can queue up.
            loop = None
        if loop:
            self._pending = loop.call_later(_SETTLE_SECONDS, self._answer)
        else:
            self._answer()

    def _answer(self) -> None:
        state = self.state
        self._status.value = escape(f"Working on {describe(state)}…")
        try:
            self._view.value = self._frame(state, self._render)
        except Exception as error:  # Never leave the last state's figures beside the new values.
            self._view.value = explain(f"{type(error).__name__}: {error}")
            raise
        except KeyboardInterrupt:
            self._view.value = explain("Interrupted. Move a slider to go on.")
            raise
        finally:
            self._status.value = ""

    def _frame(self, state: State, render: Callable[[State], str]) -> str:
        try:
            body = render(state)
        except LadderError as error:
            body = explain(error)
        heading = f'<p class="lk-state"><b>{escape(describe(state))}</b></p>'
        return f'<div style="line-height:1.4">{heading}{body}</div>'

    def _static_frames(self) -> list[tuple[State, str]]:
        frames = [(state, self._frame(state, self._render)) for state in self._frames]
        if self._brief:
            others = (x for x in every_state(self._slider_values) if x not in self._frames)
            frames += [(state, self._frame(state, self._brief)) for state in others]
        return frames

    def static_html(self) -> str:
        """The form that needs no Python: stored states, to which the book adds sliders."""
        return stored_form(self._slider_values, self._start, self._static_frames())

    def _ipython_display_(self) -> None:
        if hasattr(self.widget, "_repr_mimebundle_"):
            live = self.widget._repr_mimebundle_()
            # Only the book has use for more than the state in view.
            here = [(self.state, self.html)]
            html = (
                self.static_html()
                if recording.is_on()
                else stored_form(self._slider_values, self.state, here)
            )
            display({**live, "text/plain": repr(self), "text/html": html}, raw=True)
        else:  # ipywidgets 7, as on Colab, which would prefer the static form to the live one.
            display(self.widget)

    def __repr__(self) -> str:
        return f"<Experiment at {describe(self.state)}>"


def sliders(view: Callable[..., Any], **stops: Iterable[object]) -> Experiment:
    """Sliders over a function of your own: `sliders(errors, outlier=(1, 10, 100))`.

    `view` takes each slider by name, and gives a picture, a table or text. A slider starts at the
    function's default for it, or else at its first stop.
    """
    if not callable(view):
        raise InputError(f"sliders takes a function, not {view!r}.")
    choices = {name: [*each] if isinstance(each, Iterable) else [] for name, each in stops.items()}
    if not choices or not all(choices.values()):
        raise InputError("Give each slider its stops, such as outlier=(1, 10, 100).")
    defaults = {p.name: p.default for p in inspect.signature(view).parameters.values()}
    start = {
        name: defaults[name] if defaults.get(name, inspect.Parameter.empty) in each else each[0]
        for name, each in choices.items()
    }

    def render(state: State) -> str:
        shown = view(**state)
        return (
            str(shown._repr_html_()) if hasattr(shown, "_repr_html_") else message(shown, "lk-text")
        )

    return Experiment(choices, start, render, list(itertools.islice(every_state(choices), 100)))


def with_start(start: State, changes: Sequence[Mapping[str, object]]) -> list[State]:
    """Frames, given as changes to `start`. They hold each state once, and always `start` itself."""
    frames: list[State] = []
    for change in (*changes, {}):
        if (state := {**start, **change}) not in frames:
            frames.append(state)
    return frames


def every_state(choices: Choices) -> Iterator[State]:
    return (
        dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())
    )
