"""Users' own features: plain functions of the arrays in a window."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from types import FunctionType
from typing import Any

from streamguard.core.errors import FeatureError, InputError, option, suggestion
from streamguard.core.limits import MAX_FEATURES, MAX_STORED_LEVELS
from streamguard.core.times import Duration, format_time, parse_time
from streamguard.core.user_code import load_module
from streamguard.spec.code_hash import CodeHash
from streamguard.spec.source_code import compiled_from

QUOTE_ARRAYS = ("time", "bid", "ask", "mid", "bid_size", "ask_size")
TRADE_ARRAYS = ("trade_time", "trade_price", "trade_size", "trade_side")
LEVEL_ARRAYS = ("bid_prices", "ask_prices", "bid_sizes", "ask_sizes")
OTHER = "other_"

# Every feature that this process has marked, and by their hashes those that a spec has taken.
# A store holds only the hash, and so can never make a process import anything.
_MARKED: list["CustomFeature"] = []
DEFINED: dict[str, "CustomFeature"] = {}


@dataclass
class CustomFeature:
    function: FunctionType
    window: Duration
    other: str | None
    compiled: bool
    parameters: tuple[str, ...]
    fitted_until: str | None
    code_hash: CodeHash | None  # None on another machine, which lacks the source
    levels: int | None = None
    columns: tuple[str, ...] = ()  # With none, it returns one number.
    sha256: str = ""  # set when a spec takes it
    loop: Any = field(default=None, repr=False)  # the function and its loop, once compiled

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    @property
    def py_func(self) -> FunctionType:
        """As numba calls it, so that one feature can be another's helper."""
        return self.function

    @property
    def width(self) -> int:
        return len(self.columns) or 1

    def as_columns(self, name: str) -> dict[str, dict[str, Any]]:
        """Its entries under the spec's `features`."""
        table = self.as_table()
        return {f"{name}_{c}": table | {"column": c} for c in self.columns} or {name: table}

    def as_table(self) -> dict[str, Any]:
        """What a spec records of it, for the values that its code names now."""
        assert self.code_hash is not None
        digest, outside_data, in_format_1 = self.code_hash.identity()
        known = DEFINED.get(digest)
        if known is None or known.code_hash is not self.code_hash:
            DEFINED[digest] = replace(self, sha256=digest)
        if in_format_1:
            DEFINED[in_format_1] = DEFINED[digest]
        table = {
            "kind": "custom",
            "window": self.window,
            "levels": self.levels,
            "code_sha256": digest,
            "symbol": self.other or None,
            "outside_data": outside_data or None,
            "fitted_until": self.fitted_until,
        }
        return {key: value for key, value in table.items() if value is not None}

    def require_unchanged(self, name: str) -> None:
        if self.code_hash is not None and self.code_hash.identity().sha256 != self.sha256:
            raise FeatureError(
                f"a value that the feature {name!r} names has changed since its spec was made. "
                "Make the spec again. If the feature changes it itself, have it keep no state"
            )


def feature(
    window: Any,
    *,
    other: str | None = None,
    levels: int | None = None,
    columns: Sequence[str] | None = None,
    compile: bool = True,
    fitted_until: Any = None,
) -> Callable[[Callable[..., Any]], CustomFeature]:
    """Make a feature of a function that returns one number, or NaN for none.

    Its parameters' names choose what it is given of `[t0 - window, t0)`: for quotes `time`, `bid`,
    `ask`, `mid`, `bid_size` and `ask_size`; for trades `trade_time`, `trade_price`, `trade_size`
    and `trade_side`; the same after `other_` for the symbol `other`; and `t0`. With `levels`,
    `bid_prices`, `ask_prices`, `bid_sizes` and `ask_sizes` have that many for each update.

    With `columns`, it returns a number for each of those names.

    If the code holds data, such as an array or a model, `fitted_until` is the time of the latest
    tick or label that went into that data.
    """
    if callable(window):
        raise InputError('a feature needs its window, as in @sg.feature(window="30s")')
    length = Duration(window)
    fitted = None if fitted_until is None else _end_of_fit(fitted_until)
    if levels is not None and (type(levels) is not int or not 1 <= levels <= MAX_STORED_LEVELS):
        raise InputError(f"levels must be a whole number from 1 to {MAX_STORED_LEVELS}")
    names = () if columns is None else _column_names(columns)

    def define(function: Callable[..., Any]) -> CustomFeature:
        function = compiled_from(function)
        if not isinstance(function, FunctionType):
            raise InputError(
                f"@sg.feature marks a function, not a {type(function).__name__}. "
                "Write one with def that calls it"
            )
        parameters = tuple(inspect.signature(function).parameters)
        arrays = QUOTE_ARRAYS + TRADE_ARRAYS + (LEVEL_ARRAYS if levels else ())
        known = ("t0", *arrays, *(OTHER + name for name in arrays if other))
        for name in parameters:
            if name not in known:
                hint = (
                    'It needs other="SYMBOL".'
                    if name.startswith(OTHER) and not other
                    else suggestion(name, known)
                )
                if name.removeprefix(OTHER) in LEVEL_ARRAYS and not levels:
                    hint = "It needs levels=N in @sg.feature."
                raise InputError(
                    f"the feature {function.__name__} asks for {name!r}, which is unknown. {hint}"
                )
        shape = f" {levels} {names!r}" if levels or names else ""
        code_hash = CodeHash(function, f"{int(length)} {other!r} {compile}{shape}")
        defined = CustomFeature(
            function, length, other, compile, parameters, fitted, code_hash, levels, names
        )
        _MARKED.append(defined)
        return defined

    return define


def _column_names(columns: Any) -> tuple[str, ...]:
    names = tuple(columns) if isinstance(columns, list | tuple) else ()
    are_texts = all(isinstance(name, str) and name for name in names)
    if not (are_texts and 0 < len(set(names)) == len(names) <= MAX_FEATURES):
        raise InputError(
            f'columns must list up to {MAX_FEATURES} different names, as in columns=["low", "high"]'
        )
    return names


def _end_of_fit(when: Any) -> str:
    """A date alone could mean the start of that day or its end."""
    with suppress(ValueError):
        when = date.fromisoformat(str(when).strip())
    if type(when) is date:
        raise InputError(f'fitted_until needs a time of day, as in "{when}T23:59:59Z"')
    return format_time(parse_time(when))


def load(reference: str, folder: Path) -> CustomFeature:
    """The feature at "file.py:name", beside the spec, or at "package.module:name"."""
    place, _, name = reference.rpartition(":")
    if not place:
        raise InputError(f'write function = "features.py:{name}"')
    found = getattr(load_module(place, folder), name, None)
    if not isinstance(found, CustomFeature):
        raise InputError(f"{place} has no function {name} marked with @sg.feature")
    return found


def find_code(name: str, digest: str) -> CustomFeature:
    """The code with this hash, whether or not a spec of this process has taken it."""
    for marked in reversed(_MARKED) if digest not in DEFINED else ():
        with suppress(InputError):
            marked.as_table()
        if digest in DEFINED:
            break
    if digest not in DEFINED:
        raise FeatureError(
            f"the feature {name!r} is your own code, which a store never loads by itself. "
            f"Give the spec again ({option('spec')}), with the code as it was"
        )
    return DEFINED[digest]


def require_code(hashes: Mapping[str, str]) -> None:
    """Refuse to go on without the code of each of a spec's `code_hashes`."""
    for name, digest in hashes.items():
        find_code(name, digest).require_unchanged(name)


def portable_code(hashes: Mapping[str, str]) -> dict[str, CustomFeature]:
    """A spec's own features, in a form that can be sent to another machine."""
    require_code(hashes)
    return {d: replace(DEFINED[d], loop=None, code_hash=None) for d in hashes.values()}
