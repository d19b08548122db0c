"""What commands print. Results go to standard output, and progress to standard error."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from streamguard.core.text import counted, table
from streamguard.core.times import SECOND, format_duration


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value), indent=2).decode())


def print_as(json: bool, result: Any, as_text: Callable[[Any], str]) -> None:
    if json:
        print_json(result)
    else:
        print(as_text(result))


def note(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Nothing is drawn without a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda share: bar.update(task, completed=share)


def status_text(status: dict[str, Any], narrow: bool = False) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{word} {count:,}" for word, count in counts.items()) or "-"

    facts = {
        "store": f"{status['store']}, snapshot {status['snapshot']}",
        "watermark": status["watermark"] or "none yet",
        "ticks": f"{status['ticks']:,}",
        "samples": f"{status['samples']:,} ({status['censored']:,} censored)",
        "effective sample size": f"{status['effective_sample_size']:,.1f}",
        "folds": f"{status['folds']:,}",
    }
    if status["last_cutoff"]:
        facts["folds"] += f", the last with cutoff {status['last_cutoff']}"
    if fold := status["next_fold"]:
        facts["next embargo clears"] = (
            f"in {format_duration(math.ceil(fold['clears_in_seconds']) * SECOND)} of market time "
            f"(cutoff {fold['cutoff']})"
        )
    for key in ("waiting_samples", "duplicates", "rejected_messages"):
        if status[key]:
            facts[key.replace("_", " ")] = f"{status[key]:,}"
    parts = ["\n".join(f"{name:<22} {value}" for name, value in facts.items())]
    counts = (
        ("open_labels",) if narrow else ("quotes", "trades", "samples", "censored", "open_labels")
    )
    rows = [
        [
            name,
            (s["clock"] or "-")[: 19 if narrow else None],
            *(f"{s[key]:,}" for key in counts),
            listed(s["gaps"]),
            listed(s["ignored"]),
        ]
        for name, s in status["symbols"].items()
    ]
    if rows:
        header = ["symbol", "clock", *(key.replace("_", " ") for key in counts), "gaps", "ignored"]
        parts.append(table(header, rows, [False, False, *[True] * len(counts), False, False]))
    if series := [
        f"{name}: {counted(s['values'], 'value')}, the last known at {s['known_until']}"
        for name, s in status["series"].items()
    ]:
        parts.append("\n".join(series))
    return "\n\n".join(parts + [f"note: {text}" for text in status["notes"]])
