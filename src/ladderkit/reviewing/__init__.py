"""`review`: a kernel's counts beside the rungs', and its largest waste. It never guesses a time."""

from .findings import CURES, Finding
from .report import Review, review

__all__ = ["CURES", "Finding", "Review", "review"]
