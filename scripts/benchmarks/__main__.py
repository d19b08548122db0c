"""Runs each named module's `main`, and exits with 1 if a target was missed."""

import os
import pkgutil
import platform
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import measure

modules = pkgutil.iter_modules([str(Path(__file__).parent)])
known = [m.name for m in modules if m.name != "measure" and not m.name.startswith("_")]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"no benchmark is called {min(unknown)}. Choose from: {', '.join(known)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or known:
    module = import_module(f"benchmarks.{name}")
    if sys.argv[1:] or not getattr(module, "ONLY_BY_NAME", False):
        print(f"\n== {name}: {module.__doc__.splitlines()[0]}")
        with tempfile.TemporaryDirectory() as folder:
            module.main(Path(folder))
sys.exit(1 if measure.missed else 0)
