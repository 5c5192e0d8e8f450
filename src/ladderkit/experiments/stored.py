"""An experiment without Python. book/_static/ladder.js reads this form, and gives it sliders."""

import json
import re
from collections.abc import Mapping, Sequence

from ..display import note

_BEFORE_A_BLOCK = re.compile(r"(?=<(?:div|p|img)\b)")


def stored_form(
    slider_values: Mapping[str, Sequence[object]],
    shown: Mapping[str, object],
    frames: Sequence[tuple[Mapping[str, object], str]],
) -> str:
    """The frame of the state `shown`, and all frames as data. Frames share their equal pieces."""
    labels = {name: [str(value) for value in values] for name, values in slider_values.items()}

    def key(state: Mapping[str, object]) -> str:
        return " ".join(str(state[name]) for name in slider_values)

    pieces: dict[str, int] = {}
    by_key = {key(state): html for state, html in frames}
    indices = {
        name: [pieces.setdefault(piece, len(pieces)) for piece in _BEFORE_A_BLOCK.split(html)]
        for name, html in by_key.items()
    }
    data: dict[str, object] = {
        "stops": labels,
        "start": [str(shown[name]) for name in slider_values],
    }
    if len(frames) > 1:
        data |= {"frames": indices, "pieces": [*pieces]}
    # Nothing in it may end the script, or open a comment.
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    text = text.replace("</", "<\\/").replace("<!--", "<\\u0021--")
    return (
        '<div class="lk-frames">'
        + note(f"This view is stored. Run its cell to move {', '.join(slider_values)}.")
        + f'<div class="lk-frame">{by_key[key(shown)]}</div>'
        + f'<script type="application/json">{text}</script></div>'
    )
