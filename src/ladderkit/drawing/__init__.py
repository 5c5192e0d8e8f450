"""What does a result look like? Figures that need no rung. `lk.pictures` hands them on."""

from ..display import import_whole

import_whole("matplotlib.style", "matplotlib.figure", "matplotlib.backends.backend_svg")
