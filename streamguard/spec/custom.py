"""Users' own features: plain functions of the arrays in a window."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from streamguard.core.errors import FeatureError, InputError, option, suggestion
from streamguard.core.times import Duration
from streamguard.core.user_code import load_module

QUOTE_ARRAYS = ("time", "bid", "ask", "mid", "bid_size", "ask_size")
TRADE_ARRAYS = ("trade_time", "trade_price", "trade_size", "trade_side")
OTHER = "other_"

# Every feature that this process has defined. A store holds only the hash, and so can never
# make a process import anything.
DEFINED: dict[str, "CustomFeature"] = {}


@dataclass
class CustomFeature:
    function: Callable[..., Any]
    window: Duration
    other: str | None
    compiled: bool
    parameters: tuple[str, ...]
    sha256: str
    loop: Any = field(default=None, repr=False)  # compiled on first use

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def as_table(self) -> dict[str, Any]:
        """Its entry under the spec's `features`."""
        table = {"kind": "custom", "window": self.window, "code_sha256": self.sha256}
        return table | ({"symbol": self.other} if self.other else {})


def feature(
    window: Any, *, other: str | None = None, compile: bool = True
) -> Callable[[Callable[..., Any]], CustomFeature]:
    """Make a feature of a function that returns one number, or NaN for none.

    Its parameters' names choose what it is given of `[t0 - window, t0)`: for quotes `time`, `bid`,
    `ask`, `mid`, `bid_size` and `ask_size`; for trades `trade_time`, `trade_price`, `trade_size`
    and `trade_side`; the same after `other_` for the symbol `other`; and `t0`.
    """
    if callable(window):
        raise InputError('a feature needs its window, as in @sg.feature(window="30s")')
    length = Duration(window)

    def define(function: Callable[..., Any]) -> CustomFeature:
        function = getattr(function, "py_func", function)
        parameters = tuple(inspect.signature(function).parameters)
        arrays = QUOTE_ARRAYS + TRADE_ARRAYS
        known = ("t0", *arrays, *(OTHER + name for name in arrays if other))
        for name in parameters:
            if name not in known:
                hint = (
                    'It needs other="SYMBOL".'
                    if name.startswith(OTHER) and not other
                    else suggestion(name, known)
                )
                raise InputError(
                    f"the feature {function.__name__} asks for {name!r}, which is unknown. {hint}"
                )
        described = f"{int(length)} {other!r} {compile} {_describe(function, set())}"
        digest = hashlib.sha256(described.encode()).hexdigest()
        DEFINED[digest] = CustomFeature(function, length, other, compile, parameters, digest)
        return DEFINED[digest]

    return define


def _describe(value: Any, seen: set[int]) -> str:
    """What decides a function's result: its code, and the helpers and constants that it names."""
    value = getattr(value, "py_func", value)
    if isinstance(value, CustomFeature):
        return value.sha256
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, list | tuple):
        return repr([_describe(item, seen) for item in value])
    if isinstance(value, dict):
        return repr([(_describe(k, seen), _describe(v, seen)) for k, v in value.items()])
    if isinstance(value, set | frozenset):
        return repr(sorted(_describe(item, seen) for item in value))
    if hasattr(value, "tobytes"):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, int | float | str | bytes | None):
        return repr(value)
    if not isinstance(value, FunctionType) or id(value) in seen or (seen and is_installed(value)):
        return str(getattr(value, "__qualname__", type(value).__qualname__))
    seen.add(id(value))
    names = _names_in(value.__code__)
    outer = {name: value.__globals__[name] for name in names if name in value.__globals__}
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        outer[name] = cell.cell_contents
    for name, module in list(outer.items()):
        if isinstance(module, ModuleType) and not is_installed(module):
            outer |= {f"{name}.{key}": vars(module)[key] for key in names if key in vars(module)}
    return _source(value) + _describe([value.__defaults__, dict(sorted(outer.items()))], seen)


def is_installed(thing: Any) -> bool:
    """A library's code is named and not read, so that upgrading it does not stop a store."""
    file = (
        thing.__code__.co_filename
        if isinstance(thing, FunctionType)
        else getattr(thing, "__file__", None)
    )
    if file is None:
        return isinstance(thing, ModuleType)
    return "site-packages" in file or Path(file).is_relative_to(Path(inspect.__file__).parent)


def _names_in(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _source(function: FunctionType) -> str:
    """Its code without comments, layout, decorators or docstring."""
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        raise InputError(
            f"the source of {function.__name__} cannot be read, so it cannot be certified. "
            "Define it with def, in a file or a notebook"
        ) from None
    if isinstance(node, ast.FunctionDef):
        node.decorator_list = []
        node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    return ast.unparse(node)


def load(reference: str, folder: Path) -> CustomFeature:
    """The feature at "file.py:name", beside the spec, or at "package.module:name"."""
    place, _, name = reference.rpartition(":")
    if not place:
        raise InputError(f'write function = "features.py:{name}"')
    found = getattr(load_module(place, folder), name, None)
    if not isinstance(found, CustomFeature):
        raise InputError(f"{place} has no function {name} marked with @sg.feature")
    return found


def missing_code(name: str) -> str:
    return (
        f"the feature {name!r} is your own code, which a store never loads by itself. "
        f"Give the spec again ({option('spec')}), with the code as it was"
    )


def require_code(hashes: Mapping[str, str]) -> None:
    """Refuse to go on without the code of each of a spec's `code_hashes`."""
    for name, digest in hashes.items():
        if digest not in DEFINED:
            raise FeatureError(missing_code(name))


def portable_code(hashes: Mapping[str, str]) -> dict[str, CustomFeature]:
    """A spec's own features, in a form that can be sent to another machine."""
    require_code(hashes)
    return {digest: replace(DEFINED[digest], loop=None) for digest in hashes.values()}
