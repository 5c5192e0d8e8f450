"""A bar for work that may take a while."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Watch = Callable[[list[Any], str], Iterable[Any]]  # Passes items through, and shows the progress.


def progress(items: Iterable[Item], description: str) -> "tqdm[Item]":
    """Show a bar on stderr once a run has taken a second, and remove it at the end."""
    return tqdm(items, desc=description, delay=1, leave=False)
