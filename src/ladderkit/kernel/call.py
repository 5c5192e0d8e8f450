"""`Call`: a plan for arrays that lie in a certain way, and the short way to repeat one."""

import collections
import itertools
from collections.abc import Hashable, Sequence

from ..elements import Array
from ..errors import InputError
from ..plan import Numbers, Plan, Run
from ..problems.problem import Slot
from ..runtime.backend import Backend
from ..runtime.gpu import Gpu
from ..runtime.layout import ALIGNMENT
from ..runtime.owners import Owner
from ..runtime.prepared import Prepared

MOST_PREPARED = 512  # Each is a few KiB of Python objects, and no GPU memory.

_accepted: collections.OrderedDict[Hashable, "Call"] = collections.OrderedDict()
recall = _accepted.get  # By a key that holds all that a call's checks looked at


class Call:
    """An array that does not fit its slot goes through a copy."""

    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        slots: Sequence[Slot],
        fits: Sequence[bool],
        numbers: Numbers,
    ) -> None:
        self._plan, self._slots, self._fits = plan, slots, fits
        self.numbers = numbers  # Those that are the same at every call
        self._unfit = [index for index, fit in enumerate(fits) if not fit]
        self.written = [index for index, slot in enumerate(slots) if slot.is_written]
        self.result_shape = slots[-1].shape if slots else ()
        self._bytes = [slot.stored.nbytes for slot in slots]
        direct = [index for index, fit in enumerate(fits) if fit]
        self._clashes = [
            pair for pair in itertools.permutations(direct, 2) if slots[pair[0]].is_written
        ]
        stored = {slot.name: slot.stored for slot in slots}
        self.prepared = Prepared(backend, plan, stored) if isinstance(backend, Gpu) else None

    def remember(self, key: Hashable | None) -> None:
        """So that `recall` finds it."""
        if key is not None and self.prepared and not self._unfit:
            _accepted[key] = self
            if len(_accepted) > MOST_PREPARED:
                _accepted.popitem(last=False)

    def launch(
        self, owner: Owner, at: Sequence[int], numbers: Numbers, keeps_outcome: bool
    ) -> Run | None:
        """On the arrays at these addresses. None if one of them must be copied after all."""
        for address in at:
            if address % ALIGNMENT:
                return None
        for output, other in self._clashes:
            if -self._bytes[output] < at[output] - at[other] < self._bytes[other]:
                return None
        try:
            assert self.prepared
            return self.prepared.run(owner, at, numbers, keeps_outcome)
        except MemoryError:  # The whole way names the cause.
            return None

    def run(
        self, owner: Owner, given: Sequence[Array], numbers: Numbers, keeps_outcome: bool = True
    ) -> Run:
        at = [owner.address(x) if fit else 0 for x, fit in zip(given, self._fits, strict=True)]
        arrays, copied = list(given), self._to_copy(owner, given, at)
        for index in copied:
            slot = self._slots[index]
            stored = owner.temporary(slot.stored.shape, slot.dtype)
            arrays[index], at[index] = (
                stored.T if slot.by_columns else stored,
                owner.address(stored),
            )
            if slot.is_read:
                owner.copy(arrays[index], given[index])
        if self.prepared:
            run = self.prepared.run(owner, at, numbers, keeps_outcome)
        else:
            pairs = zip(self._slots, arrays, strict=True)
            named = {slot.name: x.T if slot.by_columns else x for slot, x in pairs}
            run = owner.backend.run(self._plan, named, numbers)
        for index in copied:
            if self._slots[index].is_written:
                owner.copy(given[index], arrays[index])
        return run

    def _to_copy(self, owner: Owner, given: Sequence[Array], at: list[int]) -> list[int]:
        """Also the arrays that are misaligned, and an output that overlaps an input."""
        copied = list(self._unfit)
        for index, address in enumerate(at if self.prepared else map(owner.backend.address, given)):
            if address % ALIGNMENT and index not in copied:
                copied.append(index)
        for output, other in self._clashes:
            if -self._bytes[output] < at[output] - at[other] < self._bytes[other]:
                if self._slots[other].is_written:
                    names = f"{self._slots[output].name} and {self._slots[other].name}"
                    raise InputError(f"{names} are both written, and share their memory.")
                if output not in copied:
                    copied.append(output)
        return copied
