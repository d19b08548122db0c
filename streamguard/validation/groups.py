"""What the splitters and `streamguard plan` share: roles, groups and CPCV's counts.

This needs neither numba nor NumPy, so that the calculator starts at once.
"""

from itertools import combinations
from math import comb
from numbers import Integral
from typing import Any

from streamguard.core.errors import InputError

# In rising order of what a picture must not hide, where many rows share a pixel.
ROLES = ("unused", "train", "test", "embargoed", "purged")
UNUSED, TRAIN, TEST, EMBARGOED, PURGED = range(len(ROLES))

MAX_SPLITS = 100_000
MAX_CPCV_GROUPS = 1_000


def whole_number(value: Any, name: str, least: int, most: int | None = None) -> int:
    # The test for an abstract type is slow enough to show on small inputs.
    if type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool)):
        raise InputError(f"{name} is {value!r}; it must be a whole number")
    number = int(value)
    if number < least or (most is not None and number > most):
        allowed = f"at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise InputError(f"{name} is {number:,}; it must be {allowed}")
    return number


def even_borders(count: int, groups: int) -> list[int]:
    """Where each group starts, and the last ends. The first groups take the remainder."""
    size, larger = divmod(count, groups)
    return [group * size + min(group, larger) for group in range(groups + 1)]


def cpcv_test_groups(n_groups: int, n_test_groups: int) -> list[tuple[int, ...]]:
    """The test groups of each split, in lexicographic order."""
    n_groups = whole_number(n_groups, "the number of groups", 2, MAX_CPCV_GROUPS)
    n_test_groups = whole_number(n_test_groups, "the number of test groups", 1, n_groups - 1)
    if (splits := comb(n_groups, n_test_groups)) > MAX_SPLITS:
        shown = f"{splits:,}" if splits < 10**15 else f"{splits:.2e}"
        raise InputError(
            f"CPCV({n_groups}, {n_test_groups}) has {shown} splits, and the limit is "
            f"{MAX_SPLITS:,}. Use fewer groups or fewer test groups"
        )
    return list(combinations(range(n_groups), n_test_groups))


def cpcv_paths(n_groups: int, test_groups: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """For each path, the split that predicts each group: path p takes the p-th to test it."""
    tested_by: list[list[int]] = [[] for _ in range(n_groups)]
    for split, groups in enumerate(test_groups):
        for group in groups:
            tested_by[group].append(split)
    return list(zip(*tested_by, strict=True))
