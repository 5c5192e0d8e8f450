"""The reader's own copy of the chapters, and how it takes newer ones."""

from .folder import Workspace

__all__ = ["Workspace"]
