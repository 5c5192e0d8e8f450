"""`Blank`: what an empty `%%kernel` cell gives, so that the cells below it still run."""

from ..errors import CompileError
from .binding import Binding
from .kernel import Kernel

WHAT_TO_DO = (
    "The cell has no code yet. Type your __global__ function under its %%kernel line, and run it "
    "again."
)


class Blank(Kernel):
    """It never compiles, and says why to whoever would run it."""

    def __init__(self, label: str) -> None:
        super().__init__("__global__ void blank() {}", label=label)

    @property
    def binding(self) -> Binding:
        raise CompileError(WHAT_TO_DO)
