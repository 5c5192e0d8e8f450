"""What is launched? `Kernel` is code and a launch, and says what a call would run."""

from ..plan import Plan, Run
from .kernel import Kernel

__all__ = ["Kernel", "Plan", "Run"]
