"""The `streamguard` command."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from streamguard import __version__
from streamguard.cli import audit, demo, evaluate, ingest, live, plan, rebuild, store, verify
from streamguard.core import errors
from streamguard.core.errors import StreamguardError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo.demo,
    ingest.ingest,
    live.run,
    live.publish,
    store.status,
    store.sql,
    store.export,
    verify.verify,
    store.repair,
    rebuild.rebuild,
    audit.audit,
    plan.plan,
    evaluate.evaluate,
    evaluate.retrain,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamguard {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version."
)


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    """A leakage guard for tick data: live labels, purged folds and certified training sets.

    Exit status: 0 for success, 1 when a check finds a leak or damage, 2 for bad usage or input.
    """


def main() -> None:
    # NumPy's BLAS threads spin for a while after it is imported, on cores that we need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Imports make many objects and no garbage, and what is alive at the end needs no sweep.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    errors.in_command = True
    try:
        app(prog_name="streamguard")
    except StreamguardError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)


def _fail(message: str, status: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
