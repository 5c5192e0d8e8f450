"""Host code inside a struct that a kernel uses, such as the method that launches it."""

import re
from collections.abc import Mapping

from .scan import Declaration, Scan, expand, macros, words

_STAYS = {"__device__", "__global__", "virtual", "static_assert", "default", "delete"}
_HOST_LIBRARY = re.compile(r"\b(?:(?:cublas|CUBLAS|cudnn|CUDNN)\w|(?:torch|at)::(?!Half|BFloat))")
_HOST_WORK = re.compile(
    r"\b(?:cu(?:da)?[A-Z]\w+\s*\(|throw\b|ostream\b|std::(?:vector|string|cout))"
)


def without_host_members(scans: Mapping[str, Scan], libraries: list[Scan]) -> dict[str, Scan]:
    """`libraries` hold macros, such as one that stands for `__device__`."""
    defined = macros([*scans.values(), *libraries])
    meanings = {name: words(body) for name, body in defined.items()}
    suspects = {
        file: {
            member: struct
            for struct in scan.declarations
            for member in struct.members
            if _may_be_hosts(member, expand(words(member.head), meanings))
        }
        for file, scan in scans.items()
    }
    if not any(suspects.values()):
        return dict(scans)
    for members in suspects.values():
        for member in members:
            meanings.setdefault(member.function or "", set()).update(words(member.code))
    rest = " ".join(scan.without(suspects[file]).code for file, scan in scans.items())
    used = expand(words(rest), meanings)
    return {
        file: scan.without(
            member for member, struct in suspects[file].items() if _is_hosts(member, struct, used)
        )
        for file, scan in scans.items()
    }


def _may_be_hosts(member: Declaration, marks: set[str]) -> bool:
    if marks & _STAYS:
        return False
    if member.function or "operator" in marks:
        return member.code.endswith("}") and "constexpr" not in marks
    return "static" in marks and bool(_HOST_LIBRARY.search(member.code))


def _is_hosts(member: Declaration, struct: Declaration, used: set[str]) -> bool:
    """A method that only lacks its `__device__` stays, as a helper does."""
    if "__host__" in words(member.head):
        return True
    # No name shows where a constructor or an operator is called.
    if "operator" in words(member.head) or member.function in words(struct.head):
        return bool(_HOST_LIBRARY.search(member.code) or _HOST_WORK.search(member.code))
    return not member.names & used
