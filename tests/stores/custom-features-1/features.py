"""The code that made the store beside it, in format 1. Any edit makes it other code."""

import math

import numba
import numpy as np
from numpy import sqrt

import streamguard as sg

SCALE, LAGS, SETTINGS = 1e4, (1, 2), {"floor": 0.5}
WEIGHTS = np.array([0.25, 0.75])


@numba.njit
def last(values):
    return values[-1] if len(values) else np.nan


def scaled(value, by=SCALE):
    return value * by


@sg.feature(window="2s")
def plain(mid, bid):
    """It has a compiled helper and a plain one."""
    return scaled(math.log(last(mid) / last(bid))) + sqrt(LAGS[1])


@sg.feature(window="3s", compile=False)
def in_python(t0, time):
    return max(SETTINGS["floor"], (t0 - time[0]) / 1e9)


def of_statistic(statistic):
    @sg.feature(window="2s", compile=False)
    def closure(mid):
        return statistic(mid)

    return closure


highest = of_statistic(np.max)


@sg.feature(window="2s", compile=False)
def weighted(mid):
    return mid[-2:] @ WEIGHTS


@sg.feature(window="2s", compile=False)
def helper_below(mid):
    return span(mid)


def span(values):
    return values.max() - values.min()
