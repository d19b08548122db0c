"""Finding the tables that a pipeline holds, beside those that the audit hands to it.

No change to the ticks moves what comes from such a table, so a leak there would pass. A copy of
the pipeline, in which those tables hold other values, shows which columns read them.
"""

import copy
import importlib.util
import logging
import re
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from streamguard.audit.altered_tables import altered, is_fitted, is_table
from streamguard.spec.source_code import is_library, outer_values, read_uses, texts_in

_READER = re.compile(
    r"(read|scan)_(csv|parquet|table|feather|ipc|json|ndjson|pickle|hdf|excel|sql\w*|database\w*)"
    r"|load|loadtxt|genfromtxt|fromfile|memmap|memory_map|ParquetFile|ParquetDataset"
)
_READER_IN_SQL = re.compile(r"\bread_(csv|parquet|json)\w*\s*\(|\b(from|join)\s+'", re.IGNORECASE)
# These may or may not lead to other data.
_UNCLEAR_NAMES = {"open", "eval", "exec", "globals", "__import__"}
_UNCLEAR_ATTRIBUTES = {"connect", "import_module", "dataset", "urlopen"}
_UNCLEAR_TYPES = re.compile("Connection|Cursor|Relation|Engine|Session|Client|Store|File|Dataset")


class OutsideTables:
    """`tables`, `readers` and `unclear` name what was found. The user's objects are not changed."""

    def __init__(self, pipeline: Callable[..., Any] | str) -> None:
        self.tables: list[str] = []  # `with_other_values` has altered copies of these.
        self.readers: list[str] = []
        self.unclear: list[str] = []
        self._package = (getattr(pipeline, "__module__", None) or "").partition(".")[0]
        self._package = self._package if isinstance(pipeline, FunctionType) else ""
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.with_other_values = self._copy("the pipeline", pipeline)

    def _copy(self, name: str, value: Any) -> Any:
        """The value itself, unless a table can be reached from it."""
        if isinstance(value, int | float | str | bytes | logging.Logger | None):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value
            try:
                self._copies[id(value)] = value, self._copy_anew(name, value)
            except Exception:  # Anyone's object may refuse to be read or copied, in any way.
                self.unclear.append(name)
        return self._copies[id(value)][1]

    def _copy_anew(self, name: str, value: Any) -> Any:
        if is_table(value) or is_fitted(value):
            other = altered(value)
            self.tables.append(name)
            return other
        if isinstance(value, FunctionType):
            return self._copy_function(value)
        if isinstance(value, MethodType | BuiltinMethodType):
            return self._copy_method(name, value)
        if isinstance(value, partial):
            parts = [value.func, value.args, value.keywords]
            function, arguments, keywords = new = self._copy(name, parts)
            return value if new is parts else partial(function, *arguments, **keywords)
        if isinstance(value, property | staticmethod | classmethod):
            inner = value.fget if isinstance(value, property) else value.__func__
            return value if (new := self._copy(name, inner)) is inner else type(value)(new)
        if isinstance(value, dict | list | tuple):
            return self._copy_container(name, value)
        if isinstance(value, ModuleType):
            return self._copy_module(value, list(vars(value)))
        if isinstance(value, type):
            return self._copy_class(value)
        return self._copy_instance(name, value)

    def _changes(self, values: dict[Any, Any], owner: str | None = None) -> dict[Any, Any]:
        copies = {key: self._copy(owner or key, value) for key, value in values.items()}
        return {key: new for key, new in copies.items() if new is not values[key]}

    def _is_own(self, module: str | None, file: str | None = None) -> bool:
        file = file or getattr(sys.modules.get(module or ""), "__file__", None)
        package = (module or "").partition(".")[0]
        return package == self._package or not is_library(package, file)

    def _copy_function(self, function: FunctionType) -> Any:
        code, scope = function.__code__, outer_values(function)
        named = {name: scope[name] for name in code.co_freevars if name in scope}
        changes = {}
        if self._is_own(function.__globals__.get("__name__"), code.co_filename):
            uses = read_uses(function)
            for name in dict.fromkeys(chain[0] for chain in uses.chains):
                if name not in scope:
                    self.unclear += {name} & _UNCLEAR_NAMES
                elif isinstance(scope[name], ModuleType):
                    named.pop(name, None)
                    changes[name] = self._copy_module(scope[name], uses.attributes)
                else:
                    named[name] = scope[name]
            self.unclear += sorted(_UNCLEAR_ATTRIBUTES.intersection(uses.attributes))
            self.readers += filter(_READER.fullmatch, uses.attributes)
            named |= self._named_in_texts(function, [*named.values(), *texts_in(function)])
            for module, members in uses.imports:
                self._note_import(module, [*members, *uses.attributes])
        elif _READER.fullmatch(function.__name__):
            self.readers.append(function.__name__)
        changes = {k: v for k, v in changes.items() if v is not scope[k]} | self._changes(named)
        defaults = [function.__defaults__, function.__kwdefaults__]
        other_defaults = self._copy(f"a default of {function.__name__}", defaults)
        if not changes and other_defaults is defaults:
            return function
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(CellType(changes.pop(n)) if n in changes else cell for n, cell in cells)
        new = FunctionType(code, function.__globals__ | changes, None, other_defaults[0], closure)
        new.__kwdefaults__ = other_defaults[1]
        vars(new).update(vars(function))
        return new

    def _named_in_texts(self, function: FunctionType, values: list[Any]) -> dict[str, Any]:
        """A query finds global tables by name, unless a local variable hides them."""
        text = " ".join(value for value in values if isinstance(value, str))
        self.readers += ["a file in SQL"] if _READER_IN_SQL.search(text) else []
        words = set(re.findall(r"(?i)(?:@|\b(?:from|join)\s+)(\w+)", text))
        words -= {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        scope = function.__globals__
        return {word: scope[word] for word in sorted(words) if is_table(scope.get(word))}

    def _note_import(self, name: str, attributes: list[str]) -> None:
        """What a function imports as it runs cannot be swapped for a copy."""
        if (module := sys.modules.get(name)) is None:
            package = name.partition(".")[0]
            found = importlib.util.find_spec(package) if package else None
            self.unclear += [name] if found is None or self._is_own(name, found.origin) else []
        elif self._copy_module(module, attributes) is not module:
            self.readers.append(f"import {name}")

    def _copy_module(self, module: ModuleType, names: list[str], depth: int = 0) -> ModuleType:
        own = self._is_own(module.__name__, getattr(module, "__file__", None))
        named = {n: v for n, v in vars(module).items() if n in names and not n.startswith("__")}
        inner = {n: named.pop(n) for n in list(named) if isinstance(named[n], ModuleType)}
        changes = self._changes({n: v for n, v in named.items() if own or _is_frame(v)})
        for name, submodule in inner.items() if own and depth < 4 else ():
            if (new := self._copy_module(submodule, names, depth + 1)) is not submodule:
                changes[name] = new
        if not changes:
            return module
        new = ModuleType(module.__name__)
        vars(new).update(vars(module) | changes)
        return new

    def _copy_method(self, name: str, method: Any) -> Any:
        if isinstance(method.__self__, ModuleType | None):
            return method
        owner = self._copy(name, method.__self__)
        return method if owner is method.__self__ else getattr(owner, method.__name__)

    def _copy_container(self, name: str, container: Any) -> Any:
        items = container if isinstance(container, dict) else dict(enumerate(container))
        if not (changes := self._changes(items, name)):
            return container
        if isinstance(container, dict):
            new = copy.copy(container)
            new.update(changes)
            return new
        return getattr(container, "_make", type(container))((items | changes).values())

    def _copy_class(self, kind: type) -> type:
        members: dict[str, Any] = {}
        for base in reversed(kind.__mro__):
            members |= vars(base) if self._is_own(base.__module__) else {}
        kept = {k: v for k, v in members.items() if callable(v) or not k.startswith("__")}
        changes = self._changes(kept)
        return type(kind.__name__, (kind,), changes) if changes else kind

    def _copy_instance(self, name: str, instance: Any) -> Any:
        if hasattr(instance, "__wrapped__"):  # such as a cache around a loader
            inner = self._copy(name, instance.__wrapped__)
            return instance if inner is instance.__wrapped__ else inner
        kind = self._copy(name, type(instance))
        is_own = self._is_own(kind.__module__)
        if not is_own and _UNCLEAR_TYPES.search(kind.__name__):
            self.unclear.append(name)
            return instance
        slots = (slot for slot in getattr(kind, "__slots__", ()) if hasattr(instance, slot))
        state = getattr(instance, "__dict__", {}) | {s: getattr(instance, s) for s in slots}
        if not (is_own or isinstance(instance, SimpleNamespace)):
            state = {key: value for key, value in state.items() if is_table(value)}
        changes = self._changes(state, name)
        if not changes and kind is type(instance):
            return instance
        new = copy.copy(instance)
        for key, value in (changes | ({} if kind is type(new) else {"__class__": kind})).items():
            object.__setattr__(new, key, value)
        return new


def _is_frame(value: Any) -> bool:
    return (isinstance(value, np.ndarray) or hasattr(type(value), "columns")) and is_table(value)
