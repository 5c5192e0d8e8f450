"""Call a reader's function with the names that it asks for."""

import inspect
from collections.abc import Callable, Mapping

from ..errors import InputError, TooLarge


def call_by_name(what: str, function: Callable[..., object], known: Mapping[str, object]) -> object:
    """`what` names the function in an error, such as "The grid"."""
    named = inspect.signature(function).parameters
    wanted = named.values()
    for parameter in wanted:
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if not is_variadic and parameter.default is parameter.empty and parameter.name not in known:
            raise InputError(
                f"{what} takes `{parameter.name}`, but there are only {', '.join(known)}."
            )
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in wanted):
        known = {name: value for name, value in known.items() if name in named}
    try:
        return function(**known)
    except MemoryError as error:
        raise TooLarge(f"{what} ran out of memory: {error}") from error
    except Exception as error:
        raise InputError(f"{what} raised {type(error).__name__}: {error}") from error
