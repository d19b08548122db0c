"""Timing, reporting against targets, and running peers in environments of their own."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [str(Path(sys.executable).with_name("streamguard"))]
missed = []


def seconds(work, repeats=1, clock=time.perf_counter):
    """The best of some runs."""
    best = float("inf")
    for _ in range(repeats):
        start = clock()
        work()
        best = min(best, clock() - start)
    return best


def cpu_seconds(work, repeats=3):
    """After one run to warm up."""
    work()
    return seconds(work, repeats, time.process_time)


def process(*command):
    """Wall seconds and peak memory in MB of a whole process."""
    # A small process starts it, since a child's peak includes the memory that it was forked with.
    watcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)\n"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    seconds, peak = subprocess.check_output(
        [sys.executable, "-c", watcher, *map(str, command)]
    ).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def report(name, value, unit="", at_least=None, at_most=None, detail=""):
    verdict = ""
    if at_least is not None or at_most is not None:
        held = value >= at_least if at_most is None else value <= at_most
        target = f">= {at_least:g}" if at_most is None else f"<= {at_most:g}"
        verdict = f"target {target}: {'met' if held else 'MISSED'}"
        if not held:
            missed.append(name)
    print(f"{name:<58} {value:>10,.2f} {unit:<10} {verdict:<22} {detail}".rstrip(), flush=True)


def in_peer(package, code, *arguments, python=sys.executable):
    """Run code where `package` is installed, and return the JSON that it prints last."""
    environment = Path(os.environ.get("STREAMGUARD_PEERS", ROOT / ".venv-peers"), package)
    if not (environment / "installed").exists():
        if not shutil.which(python) or subprocess.call([python, "-m", "venv", environment]):
            sys.exit(
                f"{package} needs {python}. STREAMGUARD_PYTHON312 may give the path of Python 3.12"
            )
        subprocess.run([environment / "bin/pip", "install", "--quiet", package], check=True)
        (environment / "installed").touch()
    one_thread = dict.fromkeys(["NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
    output = subprocess.check_output(
        [environment / "bin/python", "-c", code, *map(str, arguments)],
        env=os.environ | one_thread | {"PYTHONPATH": str(ROOT / "scripts")},
    )
    return json.loads(output.splitlines()[-1])
