"""Everything that a custom feature's code names, described by its contents."""

import hashlib
import importlib
import importlib.util
import inspect
import logging
import re
import sys
from collections import deque
from collections.abc import Mapping
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from streamguard.core.errors import InputError
from streamguard.spec.object_parts import columns_of, is_data, parts_of
from streamguard.spec.source_code import (
    compiled_from,
    instructions,
    is_installed,
    is_library,
    listed_numbers,
    outer_values,
    own_source,
    read_uses,
    texts_in,
)

# With more than this, the code holds data and not just settings.
MOST_NUMBERS = 12
LONGEST_TEXT = 1000

# Through these, code reaches values that it does not name.
_LOOKUPS = {"globals", "eval", "exec", "__import__", "import_module"}
_READERS = re.compile(
    r"(read|load|scan)_\w+|read(lines?)?|load(txt|mat)?|open(_memmap|_file|_dataset)?|input"
    r"|fromfile|fromregex|genfromtxt|memmap|memory_map|dataset|ParquetFile|Booster"
)
_READING_LIBRARIES = {
    *("os", "posix", "sys", "subprocess", "mmap", "linecache", "fileinput", "shelve", "dbm"),
    *("sqlite3", "duckdb", "h5py", "tables", "zarr", "sqlalchemy", "redis", "streamguard"),
    *("socket", "urllib", "http", "requests", "httpx"),
}
_SINGLE_VALUES = (int, float, str, bytes, bool, type(None))
_CONTAINERS = (list, tuple, dict, set, frozenset)
_CLASS_PLUMBING = {"__module__", "__doc__", "__dict__", "__weakref__", "__slotnames__"} | {
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__"),
    *("__firstlineno__", "_abc_impl"),
}


class NamedValues:
    """`facts` has an entry for each function and value that can be reached from a function.

    `scratch` holds the containers that were once seen empty. Those are there for the code to
    fill, so their contents do not say which code it is. It gains the ones that are met here.
    """

    def __init__(self, function: FunctionType, scratch: dict[int, Any]) -> None:
        self.facts: dict[str, str] = {}
        self.is_ordinary = True  # only functions, constants and flat arrays
        self.is_outlined = True  # `outline` leaves out none of it
        self._feature, self._scratch = function.__name__, scratch
        self._package = (function.__module__ or "").partition(".")[0]
        self._holds_data, self._numbers = False, 0
        self._seen: dict[int, tuple[str, Any]] = {}  # Keeping each value keeps its id its own.
        try:
            self._add("", function)
        except RecursionError:
            raise self._refusal("a value", "it is nested too deeply") from None

    @property
    def outside_data(self) -> bool:
        return self._holds_data or self._numbers > MOST_NUMBERS

    def _refusal(self, path: str, why: str) -> InputError:
        return InputError(
            f"the feature {self._feature} names {path.strip('/')}, which cannot be hashed by its "
            f"contents: {why}. Have it name plain values, arrays and functions instead"
        )

    def _add(self, path: str, value: Any) -> None:
        if inspect.isroutine(inner := compiled_from(value)):
            value = inner
        if type(value) in _SINGLE_VALUES:
            self._holds_data |= isinstance(value, str | bytes) and len(value) > LONGEST_TEXT
            self.facts[path] = repr(value)
        elif id(value) in self._scratch:
            self._holds_data, self.facts[path] = True, "scratch"
        elif name := self._library_name(value):
            self._add_library_name(path, name, value)
        elif id(value) in self._seen and not isinstance(value, tuple | frozenset):
            self.facts[path] = f"as {self._seen[id(value)][0]}"
        else:
            self._seen[id(value)] = path, value
            self.facts[path] = type(value).__qualname__
            self._add_contents(path, value)

    def _add_contents(self, path: str, value: Any) -> None:
        numpy = sys.modules.get("numpy")
        if isinstance(value, FunctionType):
            self._add_function(path, value)
        elif isinstance(value, ModuleType):
            self.is_outlined = False
            self._add_each(path, {k: v for k, v in vars(value).items() if not k.startswith("__")})
        elif type(value) in _CONTAINERS:
            self._add_container(path, value)
        elif numpy and (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
            self._add_array(path, value)
        else:
            self.is_ordinary = self.is_ordinary and isinstance(value, int | float | str | tuple)
            self.is_outlined = False
            self._add_object(path, value)

    def _add_each(self, path: str, values: Mapping[str, Any]) -> None:
        for name in sorted(values):
            self._add(f"{path}/{name}", values[name])

    def _add_container(self, path: str, value: Any) -> None:
        if not value and isinstance(value, list | dict | set):
            self._add_scratch(path, value)
            return
        if isinstance(value, set | frozenset):
            value = sorted(value, key=repr)
        items = list(value.values() if isinstance(value, dict) else value)
        self._numbers += sum(type(item) in (int, float, bool) for item in items)
        if isinstance(value, dict):
            self._add_items(f"{path}/keys", list(value))
        self._add_items(path, items)

    def _add_scratch(self, path: str, value: Any) -> None:
        # Not one inside an object, which a later `fit` may fill, or which is a mere copy.
        if "/(" not in path:
            self._scratch[id(value)] = value
            self._holds_data, self.facts[path] = True, "scratch"

    def _add_items(self, path: str, items: list[Any]) -> None:
        if all(type(item) in _SINGLE_VALUES for item in items):
            text = repr(items)
            self._holds_data |= len(text) > LONGEST_TEXT
            self.facts[f"{path}/items"] = hashlib.sha256(text.encode()).hexdigest()
            return
        for at, item in enumerate(items):
            self._add(f"{path}/{at}", item)

    def _add_array(self, path: str, array: Any) -> None:
        self._numbers += array.size
        self._holds_data |= array.ndim > 0
        self.facts[path] = f"{array.dtype.names or array.dtype} {array.shape}"
        if array.ndim > 1 or array.dtype.name not in ("float64", "int64"):
            self.is_outlined = False
        if array.dtype.names:  # The padding between fields is arbitrary.
            self._add_each(path, {name: array[name] for name in array.dtype.names})
        elif array.dtype.hasobject:
            self.is_ordinary = False
            self._add_items(path, array.ravel().tolist())
        else:
            self.facts[f"{path}/bytes"] = hashlib.sha256(array.tobytes()).hexdigest()

    def _add_object(self, path: str, value: Any) -> None:
        self._holds_data |= is_data(value) or _is_model(value)
        if isinstance(value, type):
            members = {k: v for k, v in vars(value).items() if k not in _CLASS_PLUMBING}
            self._add_each(f"{path}/(class)", members | {"bases": value.__bases__})
        elif isinstance(value, deque) and not value:
            self._add_scratch(path, value)
        elif (columns := columns_of(value)) is not None:
            self._add(f"{path}/(table)", columns)
        else:
            try:
                parts = parts_of(value)
            except Exception as error:
                named = path.partition("/(")[0]
                raise self._refusal(named, f"{type(value).__name__}: {error}") from None
            self._add(f"{path}/(parts)", parts)

    def _add_function(self, path: str, function: FunctionType) -> None:
        code, source = function.__code__, own_source(function)
        if source is None or hasattr(function, "__wrapped__"):
            self.is_outlined = False
        self.facts[path] = source or instructions(code)
        self._numbers += listed_numbers(source) if source else 0
        self._holds_data |= any(len(text) > LONGEST_TEXT for text in texts_in(function))
        defaults = dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
        self.is_outlined &= not function.__kwdefaults__
        self._add_each(f"{path}/defaults", {str(key): value for key, value in defaults.items()})
        uses, scope = read_uses(function), outer_values(function)
        # A variable that it assigns carries a value from one call to the next.
        self._holds_data |= bool(uses.assigned)
        for name in uses.attributes:
            self._note_name(path, name, by_attribute=True)
        for name, *attributes in uses.chains:
            if name not in scope:
                self._note_name(path, name, by_attribute=False)
            elif name not in uses.assigned:
                self._add_chain(f"{path}/{name}", scope[name], attributes)
        for name, members in uses.imports:
            self._add_import(path, function, name, members)

    def _note_name(self, path: str, name: str, by_attribute: bool) -> None:
        self._holds_data |= bool(_READERS.fullmatch(name))
        if name == "import_module" or (name in _LOOKUPS and not by_attribute):
            raise self._refusal(f"{path}/{name}", "it finds code or values only as it runs")

    def _add_chain(self, path: str, value: Any, attributes: list[str]) -> None:
        """Follow `package.module.name`, so that the rest of a module does not count."""
        owner, depth = None, 0
        while isinstance(value, ModuleType) and depth < len(attributes):
            if not hasattr(value, attributes[depth]):
                return
            if owner is not None or is_installed(value):
                self.is_outlined &= self._is_library(value)
            owner, value = value, getattr(value, attributes[depth])
            path, depth = f"{path}/{attributes[depth]}", depth + 1
        if owner is not None and self._is_library(owner):
            library = owner.__name__.partition(".")[0]
            self._holds_data |= library in _READING_LIBRARIES
            is_table = type(value) in _CONTAINERS and library not in sys.stdlib_module_names
            if not (is_table or is_data(value) or _is_model(value)):
                self.facts[path] = owner.__name__
                return
            self.is_outlined = False
        if path not in self.facts:
            self._add(path, value)
        function = compiled_from(value)
        if isinstance(function, FunctionType) and not self._library_name(function):
            attached = {a: vars(value)[a] for a in attributes[depth:][:1] if a in vars(value)}
            self.is_outlined &= not (attached or is_installed(function))
            self._add_each(path, attached)

    def _add_import(
        self, path: str, function: FunctionType, name: str, members: tuple[str, ...]
    ) -> None:
        """A module that is imported inside a function counts whole."""
        root = name.partition(".")[0]
        self._holds_data |= root in _READING_LIBRARIES
        try:
            found = importlib.util.find_spec(root) if root else None
            if root and (found is None or self._is_library_file(root, found.origin)):
                return
            module = importlib.import_module(name, function.__globals__.get("__package__"))
            for inner in members:
                if not hasattr(module, inner):
                    importlib.import_module(f"{module.__name__}.{inner}")
        except Exception as error:
            raise self._refusal(name, f"{type(error).__name__}: {error}") from None
        self._add(f"{path}/import {name}", module)

    def _add_library_name(self, path: str, name: str, value: Any) -> None:
        self.facts[path] = name
        library, short = name.partition(".")[0], name.rpartition(".")[2]
        self._holds_data |= library in _READING_LIBRARIES - {"streamguard"}
        if callable(value):
            self._note_name(path, short, by_attribute=library != "builtins")
            # An outline has only the short name, which two libraries may share.
            is_numpys = library == "numpy" and name.count(".") == 1
            self.is_outlined &= is_numpys or path.endswith(f"/{short}")

    def _library_name(self, value: Any) -> str | None:
        """A library's code is named and not read, so that upgrading it does not stop a store."""
        if isinstance(value, ModuleType):
            return value.__name__ if self._is_library(value) else None
        if isinstance(value, logging.Logger):
            return "logging.Logger"
        if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:
            return None  # made by a library, from values that it was given
        if isinstance(value, (*_CONTAINERS, partial)) or is_data(value):
            return None
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
        if owner is not None and not isinstance(owner, ModuleType):
            whose = self._library_name(owner)
            return whose and f"{whose}.{value.__name__}"
        if isinstance(value, FunctionType):
            home = value.__globals__.get("__name__", "")
            if not self._is_library_file(home, value.__code__.co_filename):
                return None
        home = getattr(value, "__module__", None) or type(value).__module__
        if not self._is_library(module := sys.modules.get(home)):
            return None
        library = home.partition(".")[0]
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        if isinstance(name, str) and (callable(value) or inspect.isdatadescriptor(value)):
            is_made = hasattr(value, "pyfunc") or "(vectorized)" in name
            return None if is_made else f"{library}.{name}"
        # An object that the library itself holds, such as scipy.stats.norm.
        return next((f"{library}.{k}" for k, v in vars(module).items() if v is value), None)

    def _is_library(self, module: ModuleType | None) -> bool:
        if module is None:
            return False
        folders = getattr(module, "__path__", None) or [None]
        file = getattr(module, "__file__", None) or next(iter(folders))
        return self._is_library_file(module.__name__, file)

    def _is_library_file(self, module: str, file: str | None) -> bool:
        package = module.partition(".")[0]
        return package != self._package and is_library(package, file)


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "predict") or hasattr(type(value), "fit_transform")
