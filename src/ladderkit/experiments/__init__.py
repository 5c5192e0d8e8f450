"""Experiments with sliders. They are live in JupyterLab, and still move in the published book.

Make one the last line of a cell: `lk.experiments.tiles("tiled")`.
"""

from ..display import import_whole

import_whole("ipywidgets")

from .explorer import tiles
from .small import banks, boxes, precision, swizzle
from .sweeping import Sweep, sweep
from .widget import Experiment, sliders

__all__ = [
    "Experiment",
    "Sweep",
    "banks",
    "boxes",
    "precision",
    "sliders",
    "sweep",
    "swizzle",
    "tiles",
]
