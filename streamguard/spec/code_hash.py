"""The hash by which a store knows a custom feature's code."""

import hashlib
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from streamguard.core.errors import InputError
from streamguard.spec.named_values import NamedValues
from streamguard.spec.source_code import is_installed, names_in, outer_values, plain_source


class Identity(NamedTuple):
    sha256: str
    outside_data: bool
    in_format_1: str | None  # what a store of format 1 holds for the same code, if that is safe


class CodeHash:
    """Ordinary code is known by its outline when it was defined, as in stores of format 1.

    Where that would miss something, such as an object or a helper that is defined further down,
    the hash is of all that the code names.
    """

    def __init__(self, function: FunctionType, settings: str) -> None:
        self._function, self._settings = function, settings
        self._scratch: dict[int, Any] = {}
        # A container that is empty now may yet be filled before a spec takes the feature.
        first = NamedValues(function, {})
        self._first_facts, self._outline = first.facts, None
        if first.is_ordinary:
            self._outline = self._digest(_outline(function, set()))
        self.as_defined = self._outline or self._digest(repr(first.facts))

    def identity(self) -> Identity:
        """As things stand now: a name may have been given another value since the definition."""
        now, outline = NamedValues(self._function, self._scratch), self._outline
        if outline and now.is_outlined and now.facts == self._first_facts:
            return Identity(outline, now.outside_data, None)
        only_completed = now.is_ordinary and self._first_facts.items() <= now.facts.items()
        digest = self._digest(repr(now.facts))
        return Identity(digest, now.outside_data, outline if only_completed else None)

    def _digest(self, text: str) -> str:
        return hashlib.sha256(f"{self._settings} {text}".encode(errors="replace")).hexdigest()


def _outline(value: Any, seen: set[int]) -> str:
    """A function's text, and the helpers and constants that it names. Stores hold its hash."""
    if isinstance(code := getattr(value, "code_hash", None), CodeHash):
        return code.as_defined
    value = getattr(value, "py_func", value)
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, list | tuple):
        return repr([_outline(item, seen) for item in value])
    if isinstance(value, dict):
        return repr([(_outline(k, seen), _outline(v, seen)) for k, v in value.items()])
    if isinstance(value, set | frozenset):
        return repr(sorted(_outline(item, seen) for item in value))
    if hasattr(type(value), "tobytes"):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, int | float | str | bytes | None):
        return repr(value)
    if not isinstance(value, FunctionType) or id(value) in seen or (seen and is_installed(value)):
        return str(getattr(value, "__qualname__", type(value).__qualname__))
    source = plain_source(value)
    if source is None and not seen:
        raise InputError(
            f"the source of {value.__name__} cannot be read, so it cannot be certified. "
            "Define it with def, in a file or a notebook"
        )
    seen.add(id(value))
    names, outer = names_in(value.__code__), outer_values(value)
    for name, module in list(outer.items()):
        if isinstance(module, ModuleType) and not is_installed(module):
            outer |= {f"{name}.{key}": vars(module)[key] for key in names if key in vars(module)}
    return (source or "") + _outline([value.__defaults__, dict(sorted(outer.items()))], seen)
