"""`streamguard plan`: what a split costs, before there is any data."""

import re
from typing import Annotated, Any

from typer import Option

from streamguard.cli.options import Json
from streamguard.cli.output import print_as
from streamguard.core.errors import InputError
from streamguard.core.text import counted, table

_MARKS = {"train": ".", "test": "T", "purged": "x", "embargoed": "e"}
_LEGEND = "   ".join(f"{mark} {role}" for role, mark in _MARKS.items())
_COUNTS = ("test", "purged", "embargoed", "train")
_MOST_LINES = 60
_MOST_GROUPS = 30
_USAGE = (
    "give --rows, --horizon, --embargo and --test for one split, such as "
    "--rows 100 --horizon 5 --embargo 5 --test 40-59; or --groups and --test-groups for CPCV, "
    "with all or none of --rows, --horizon and --embargo"
)


def plan(
    rows: Annotated[int | None, Option(help="How many labels, one on each row.")] = None,
    horizon: Annotated[int | None, Option(help="Row i's label ends at row i + horizon.")] = None,
    embargo: Annotated[int | None, Option(help="In rows.")] = None,
    test: Annotated[
        str | None,
        Option("--test", "--validation", metavar="FIRST-LAST", help="Test rows, counted from 0."),
    ] = None,
    groups: Annotated[int | None, Option("--groups", "-N", help="CPCV's N.")] = None,
    test_groups: Annotated[
        int | None, Option("--test-groups", "-k", help="CPCV's k. Without it, 1: k-fold.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Work out purges, embargoes, splits and paths, with no data."""
    from streamguard.validation.plan import plan_cpcv, plan_split

    labels = (
        None if rows is None or horizon is None or embargo is None else (rows, horizon, embargo)
    )
    if labels and test is not None and groups is None and test_groups is None:
        if not (ends := re.fullmatch(r"([0-9]{1,18})(?:-|\.\.)([0-9]{1,18})", test.strip())):
            raise InputError(f"--test is {test!r}; write the first and last row, such as 40-59")
        result, as_text = plan_split(*labels, int(ends[1]), int(ends[2])), _split_text
    elif groups is not None and test is None and (labels or rows is horizon is embargo is None):
        chosen = 1 if test_groups is None else test_groups
        result, as_text = plan_cpcv(groups, chosen, labels), _cpcv_text
    else:
        raise InputError(_USAGE)
    print_as(as_json, result, as_text)


def _strip(runs: list[dict[str, Any]], rows: int, width: int) -> str:
    """The runs to scale, but with at least one mark each, so that a thin purge still shows."""
    width, marks = min(rows, width), ""
    for position, run in enumerate(runs, 1):
        stop = min(round((run["last"] + 1) * width / rows), width - (len(runs) - position))
        marks += _MARKS[run["role"]] * max(1, stop - len(marks))
    return marks


def _split_text(result: dict[str, Any]) -> str:
    start, end = result["information_interval"]
    lines = [f"{'information interval':<21} [{start:,}, {end:,}]"]
    for role in _COUNTS:
        runs = [f"{r['first']:,}-{r['last']:,}" for r in result["runs"] if r["role"] == role]
        where = f": {' and '.join(runs)}" if runs else ""
        lines.append(f"{role:<21} {counted(result[role], 'row')}{where}")
    # Halves round up, as a reader expects: 81.25 is 81.3.
    kept = int(result["kept_share"] * 1000 + 0.5) / 10
    lines.append(f"{'kept':<21} {kept}% of the rows outside the test set")
    return "\n".join([*lines, "", _strip(result["runs"], result["rows"], 100), _LEGEND])


def _listing(header: list[str], lines: list[list[str]], total: int) -> str:
    text = table(header, lines, [name not in ("groups", "rows") for name in header])
    return text + (f"\nand {total - len(lines):,} more, in --json" if total > len(lines) else "")


def _cpcv_text(result: dict[str, Any]) -> str:
    groups, has_rows = range(1, result["n_groups"] + 1), "rows" in result
    lines = []
    for split in result["splits"][:_MOST_LINES]:
        line = [str(split["split"])]
        if has_rows:
            line += [_strip(split["runs"], result["rows"], 60), *(f"{split[r]:,}" for r in _COUNTS)]
        else:
            roles = ("test" if group in split["test_groups"] else "train" for group in groups)
            line.append(" ".join(_MARKS[role] for role in roles))
        lines.append(line)
    header = ["split", "rows", *_COUNTS] if has_rows else ["split", "groups"]
    shown = groups[:_MOST_GROUPS]
    paths = [
        [str(number), *map(str, path[:_MOST_GROUPS])]
        for number, path in enumerate(result["paths"][:_MOST_LINES], 1)
    ]
    which = "each group" if shown == groups else f"each of the first {_MOST_GROUPS} groups"
    return "\n\n".join(
        [
            f"CPCV({result['n_groups']}, {result['n_test_groups']}): "
            f"{counted(result['n_splits'], 'split')}, {counted(result['n_paths'], 'path')}",
            _listing(header, lines, result["n_splits"]),
            _LEGEND if has_rows else ". train   T test",
            f"The split from which a path takes {which}:",
            _listing(["path", *(f"g{g}" for g in shown)], paths, result["n_paths"]),
        ]
    )
