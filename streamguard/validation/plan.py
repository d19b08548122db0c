"""What a split would purge, worked out with no data. Row i has the label `[i, i + horizon]`."""

from collections.abc import Sequence
from typing import Any

from streamguard.core.errors import InputError
from streamguard.validation.groups import cpcv_paths, cpcv_test_groups, even_borders, whole_number

MAX_ROWS = 10**15
MAX_LISTED_GROUPS = 1_000_000  # over all splits


def _roles(rows: int, horizon: int, embargo: int, tests: Sequence[tuple[int, int]]) -> dict:
    """The runs of rows in each role, around sorted blocks of test rows given by first and last."""
    runs: list[dict[str, Any]] = []
    done = 0

    def extend(role: str, stop: int, limit: int) -> None:
        nonlocal done
        if (stop := min(stop, limit)) > done:
            first = runs.pop()["first"] if runs and runs[-1]["role"] == role else done
            runs.append({"role": role, "first": first, "last": stop - 1})
            done = stop

    for (first, last), following in zip(tests, [*tests[1:], None], strict=True):
        extend("train", first - horizon, rows)
        extend("purged", first, rows)
        extend("test", last + 1, rows)
        next_test = rows if following is None else following[0]
        next_purge = rows if following is None else next_test - horizon
        extend("purged", last + 1 + horizon, next_test)
        extend("embargoed", last + 1 + horizon + embargo, next_purge)
    extend("train", rows, rows)
    counts = dict.fromkeys(("test", "purged", "embargoed", "train"), 0)
    for run in runs:
        counts[run["role"]] += run["last"] - run["first"] + 1
    if counts["train"] == 0:
        raise InputError(
            f"testing on rows {', '.join(f'{first}-{last}' for first, last in tests)} leaves "
            f"nothing to train on: {counts['purged']:,} rows are purged and "
            f"{counts['embargoed']:,} embargoed. Use more rows, or a shorter horizon or embargo"
        )
    return counts | {"kept_share": counts["train"] / (rows - counts["test"]), "runs": runs}


def _labels(rows: int, horizon: int, embargo: int) -> dict[str, Any]:
    return {
        "rows": whole_number(rows, "rows", 2, MAX_ROWS),
        "horizon": whole_number(horizon, "horizon", 0, MAX_ROWS),
        "embargo": whole_number(embargo, "embargo", 0, MAX_ROWS),
    }


def plan_split(rows: int, horizon: int, embargo: int, first: int, last: int) -> dict[str, Any]:
    """One validation range, from row `first` to row `last`."""
    labels = _labels(rows, horizon, embargo)
    whole_number(first, "the first test row", 0, rows - 1)
    whole_number(last, "the last test row", first, rows - 1)
    information = {"information_interval": [first, last + horizon]}
    return labels | information | _roles(rows, horizon, embargo, [(first, last)])


def plan_cpcv(
    n_groups: int, n_test_groups: int, labels: tuple[int, int, int] | None = None
) -> dict[str, Any]:
    """Splits and paths, numbered from 1. `labels` are rows, horizon and embargo."""
    test_groups = cpcv_test_groups(n_groups, n_test_groups)
    if len(test_groups) * n_test_groups > MAX_LISTED_GROUPS:
        raise InputError(
            f"{len(test_groups):,} splits of {n_test_groups} test groups are more than the "
            f"{MAX_LISTED_GROUPS:,} groups that a plan lists. Use fewer test groups"
        )
    paths = [[split + 1 for split in path] for path in cpcv_paths(n_groups, test_groups)]
    splits: list[dict[str, Any]] = [
        {"split": number, "test_groups": [group + 1 for group in groups]}
        for number, groups in enumerate(test_groups, 1)
    ]
    plan = {"n_groups": n_groups, "n_test_groups": n_test_groups}
    if labels is not None:
        plan |= _labels(*labels)
        borders = even_borders(whole_number(labels[0], "rows", n_groups), n_groups)
        for split, groups in zip(splits, test_groups, strict=True):
            split |= _roles(*labels, [(borders[g], borders[g + 1] - 1) for g in groups])
    return plan | {"n_splits": len(splits), "n_paths": len(paths), "splits": splits, "paths": paths}
