"""Running code that a user has named in a command or a spec file. A store never names any."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from streamguard.core.errors import InputError


def load_module(place: str, folder: Path = Path()) -> ModuleType:
    """The file "name.py" or the module "package.name", looked for in `folder`."""
    is_file = place.endswith(".py")
    home = str(((folder / place).parent if is_file else folder).resolve())
    sys.path.insert(0, home)
    try:
        return _run_file(folder / place) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {place}: {type(error).__name__}: {error}") from None
    finally:
        # Its functions may import more when they run, but must hide no library from then on.
        sys.path.remove(home)
        if home not in sys.path:
            sys.path.append(home)


def load_object(reference: str, folder: Path = Path()) -> Any:
    """What "file.py:name" or "package.module:name" stands for."""
    place, _, name = reference.rpartition(":")
    module = load_module(place, folder)
    if not hasattr(module, name):
        raise InputError(f"{place} has no function '{name}'")
    return getattr(module, name)


def _run_file(path: Path) -> ModuleType:
    # From its text and not from bytecode, which may be stale within a second of an edit.
    module = ModuleType(f"streamguard_user_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        # Its functions then travel to a cluster by value, with no need for the file there.
        del sys.modules[module.__name__]
    return module
