"""`Blank`: what an empty or failed `%%kernel` cell gives, so that the cells below it say why."""

from ..errors import CompileError
from ..problems.binding import Binding
from .kernel import Kernel

WHAT_TO_DO = (
    "The cell has no code yet. Type your __global__ function under its %%kernel line, and run it "
    "again."
)


class Blank(Kernel):
    """It never compiles, and says why to whoever would run it."""

    def __init__(self, label: str, reason: str = WHAT_TO_DO) -> None:
        self.reason = reason
        super().__init__("__global__ void blank() {}", label=label)

    def require_own_code(self) -> None:
        raise CompileError(self.reason)

    @property
    def binding(self) -> Binding:
        raise CompileError(self.reason)
