"""Compiled helpers in a module of their own, with no bounds checks."""

import numba


@numba.njit
def last(values):
    return values[len(values)]


@numba.njit
def first_after(times, limit):
    at = 0
    while times[at] < limit:
        at += 1
    return times[at] - limit
