"""Reading a function: its text, the names that it uses, and whether it is a library's."""

import ast
import dis
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

_ATTRIBUTE_OPS = ("LOAD_ATTR", "LOAD_METHOD")

# The file may be edited while its old code still runs.
_sources: WeakKeyDictionary[FunctionType, tuple[CodeType, str | None]] = WeakKeyDictionary()


def is_library(package: str, file: str | None) -> bool:
    if package == "streamguard":
        return True
    if file is None or file in ("built-in", "frozen") or file.startswith("<frozen"):
        return package in sys.stdlib_module_names
    folders = set(Path(file).parts) & {"site-packages", "dist-packages"}
    return bool(folders) or Path(file).is_relative_to(sysconfig.get_path("stdlib"))


def is_installed(thing: Any) -> bool:
    """Whether an outline takes a function or a module for a library's."""
    is_function = isinstance(thing, FunctionType)
    file = thing.__code__.co_filename if is_function else getattr(thing, "__file__", None)
    return isinstance(thing, ModuleType) if file is None else is_library("", file)


def compiled_from(value: Any) -> Any:
    """The Python function behind one that numba compiles or `@sg.feature` marks, or the value."""
    return getattr(value, "py_func", value) if callable(value) else value


def outer_values(function: FunctionType) -> dict[str, Any]:
    """The globals and the enclosing variables whose names occur in it, as far as they are set."""
    scope = function.__globals__
    values = {name: scope[name] for name in names_in(function.__code__) if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            values.pop(name, None)
    return values


def names_in(code: CodeType) -> list[str]:
    return [name for each in _nested(code) for name in each.co_names]


def plain_source(code: Any) -> str | None:
    """A function's text without comments, layout, decorators or docstring, if it can be read."""
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return None
    if isinstance(node, ast.FunctionDef):
        node.decorator_list = []
        node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    return ast.unparse(node)


def own_source(function: FunctionType) -> str | None:
    """None also for a lambda whose text is a statement that holds others."""
    code = function.__code__
    if _sources.get(function, (None,))[0] is not code:
        source = plain_source(code)
        if source and code.co_name == "<lambda>":
            written = sum(isinstance(node, ast.Lambda) for node in ast.walk(ast.parse(source)))
            source = source if written == 1 else None
        _sources[function] = code, source
    return _sources[function][1]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@dataclass
class Uses:
    """What a function's instructions do with the world outside it."""

    chains: list[list[str]] = field(default_factory=list)  # a variable, and attributes of it
    assigned: set[str] = field(default_factory=set)
    attributes: list[str] = field(default_factory=list)  # of anything
    imports: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)


def read_uses(function: FunctionType) -> Uses:
    uses, free = Uses(), function.__code__.co_freevars
    for code in _nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            action, place = step.opname.partition("_")[0], step.opname.rpartition("_")[2]
            is_outer = place in ("GLOBAL", "NAME") or (place == "DEREF" and step.argval in free)
            if step.opname in (*_ATTRIBUTE_OPS, "IMPORT_FROM"):
                uses.attributes.append(step.argval)
            elif step.opname == "IMPORT_NAME":
                level, members = steps[at - 2].argval, steps[at - 1].argval
                uses.imports.append(("." * level + step.argval, members or ()))
            elif is_outer and action == "LOAD":
                uses.chains.append([step.argval, *_attributes(steps, at + 1)])
            elif is_outer and action == "STORE" and place != "NAME":
                uses.assigned.add(step.argval)
    return uses


def texts_in(function: FunctionType) -> list[str | bytes]:
    constants = (constant for each in _nested(function.__code__) for constant in each.co_consts)
    return [c for c in constants if isinstance(c, str | bytes) and c != function.__doc__]


def _attributes(steps: list[dis.Instruction], first: int) -> list[str]:
    last = first
    while last < len(steps) and steps[last].opname in _ATTRIBUTE_OPS:
        last += 1
    return [step.argval for step in steps[first:last]]


def instructions(code: CodeType) -> str:
    def shown(value: Any) -> Any:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return instructions(value) if isinstance(value, CodeType) else value

    steps = [(step.opname, shown(step.argval)) for step in dis.get_instructions(code)]
    return repr([code.co_varnames, steps])


def listed_numbers(source: str) -> int:
    """How many numbers are written out in lists, tuples, sets and dictionaries."""
    count = 0
    for node in ast.walk(ast.parse(source)):
        items = node.values if isinstance(node, ast.Dict) else getattr(node, "elts", ())
        constants = (getattr(item, "operand", item) for item in items)
        count += sum(type(getattr(item, "value", None)) in (int, float) for item in constants)
    return count
