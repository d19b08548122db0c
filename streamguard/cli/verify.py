"""The `verify` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from streamguard.cli.options import Json, Scheduler, StorePath, load_spec
from streamguard.cli.output import print_as
from streamguard.core.errors import InputError
from streamguard.core.text import counted

if TYPE_CHECKING:
    from streamguard.verify.checks import Verification

_FEATURE_CHECKS = {
    "rules": "checked independently, by the rules",
    "replay": "checked only by the replay, which runs the same code again",
    "none": "not checked; --replay would run the same code again",
}
_NAMED_FEATURES = 12


def verify(
    store: StorePath,
    file: Annotated[
        Path | None, Argument(help="An exported set. Without it, the whole store.")
    ] = None,
    replay: Annotated[
        bool, Option("--replay", help="Also replay the ticks before the cutoff.")
    ] = False,
    stops: Annotated[str, Option(metavar="N|all", help="Rows at which the replay stops.")] = "1000",
    seed: Annotated[int, Option(min=0, max=2**62, help="Chooses those rows.")] = 0,
    spec: Annotated[
        Path | None, Option(help="For --replay: the spec that names your own features' code.")
    ] = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Check a store or a training set for damage and for leaks."""
    from streamguard.verify.checks import verify

    if stops != "all" and not (stops.isdecimal() and len(stops) < 18):
        raise InputError(f"--stops takes a number or all, not {stops!r}")
    count, given = None if stops == "all" else int(stops), load_spec(spec)
    verdict = verify(
        store, file, replay=replay, stops=count, seed=seed, spec=given, scheduler=scheduler
    )
    result = {"ok": verdict.ok} | vars(verdict)
    print_as(json, result, lambda _: verdict_text(verdict))
    raise typer.Exit(0 if verdict.ok else 1)


def verdict_text(verdict: "Verification") -> str:
    lines = []
    for check, faults in verdict.checks.items():
        lines.append(f"{check:<10} {'FAILED' if faults else 'ok'}")
        lines += [f"  {fault}" for fault in faults]
    for check, words in _FEATURE_CHECKS.items():
        if names := [name for name, had in verdict.features.items() if had == check]:
            listed = ", ".join(names[:_NAMED_FEATURES])
            if len(names) > _NAMED_FEATURES:
                listed += f" and {len(names) - _NAMED_FEATURES:,} more"
            lines.append(f"{counted(len(names), 'feature')} {words}: {listed}")
    lines.append(f"verified {counted(verdict.rows, 'row')}" if verdict.ok else "not verified")
    return "\n".join(lines)
