"""Which format a file is in.

A format is a module, or any object, with `read(file, reader, rows)`, which yields plain ticks.
docs/formats.md describes what else it may have.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from streamguard.core.errors import InputError, option, suggestion
from streamguard.core.user_code import load_module
from streamguard.sources.formats import TABLES, VENDORS, unknown_format
from streamguard.sources.raw_file import RawFile
from streamguard.ticks.reader import TickReader

_ENTRY_POINTS = "streamguard.formats"


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[RawFile, TickReader, int], Iterable[Any]]
    detect: Callable[[RawFile], bool]
    facts: Callable[[RawFile], dict[str, Any]]  # the options that the vendor's naming settles
    parts: Callable[[RawFile], list[RawFile]]  # the files read together, the leading one first
    clock: str | None
    unit: str | None
    may_be_empty: bool

    @classmethod
    def of(cls, name: str, module: Any) -> "Format":
        if not callable(getattr(module, "read", None)):
            raise InputError(f"the format {name} has no function read(file, reader, rows)")
        return cls(
            name,
            module.read,
            getattr(module, "detect", lambda file: False),
            getattr(module, "facts", lambda file: {}),
            getattr(module, "parts", lambda file: [file]),
            getattr(module, "CLOCK", None),
            getattr(module, "UNIT", None),
            getattr(module, "MAY_BE_EMPTY", False),
        )

    @property
    def is_vendors(self) -> bool:
        return self.name in VENDORS


def chosen_format(choice: Any) -> Format:
    """The format for a name, a Python file, or an object that has `read`."""
    if not isinstance(choice, str | Path):
        return Format.of(getattr(choice, "__name__", type(choice).__name__), choice)
    name = str(choice)
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise InputError(f"{option('format', name)}: no such file")
        return Format.of(Path(name).name, load_module(name))
    if name not in _known():
        raise InputError(f"unknown format {name!r}. {suggestion(name, _known())}")
    return _known()[name]


def detected_format(file: RawFile) -> Format:
    for candidate in _known().values():
        if candidate.detect(file):
            return candidate
    if file.start[257:262] == b"ustar":
        raise InputError("this is a tar archive. Unpack it first")
    raise unknown_format(
        "it has no magic number that is known, and is not UTF-8 text. Name another encoding as in "
        f'{option("encoding", "utf-16")}, or from a spreadsheet save it as "CSV UTF-8"'
    )


@cache
def _known() -> dict[str, Format]:
    modules = {point.name: point.load() for point in entry_points(group=_ENTRY_POINTS)}
    for name in VENDORS + TABLES:
        module = import_module(f"streamguard.sources.formats.{name.replace('-', '_')}")
        modules.setdefault(name, module)
    return {name: Format.of(name, module) for name, module in modules.items()}
