"""How does a person ask? The `ladderkit` command, JupyterLab and `%%kernel`."""

from .commands import main

__all__ = ["main"]
