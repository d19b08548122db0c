"""The AUC of a signed score, over rows that rise, fall or stay flat.

It is the mean of two: rising rows against all others, and falling rows against all others with the
score reversed. Flat rows count in both. Knowing only that the price will move earns nothing.
"""

import numpy as np

from streamguard.core.arrow import Array
from streamguard.core.jit import kernel


@kernel
def _count_wins(score: Array, positive: Array, block: Array, below: Array, wins: Array) -> None:
    """`wins[a, b]`: the pairs in which a positive of block a outscores a negative of block b.

    The rows are in order of score, and a tie is half a win. `below` starts as zeros.
    """
    start = 0
    while start < len(score):
        stop = start + 1
        while stop < len(score) and score[stop] == score[start]:
            stop += 1
        for row in range(start, stop):
            below[block[row]] += 0.0 if positive[row] else 0.5
        for row in range(start, stop):
            if positive[row]:
                for other in range(len(below)):
                    wins[block[row], other] += below[other]
        for row in range(start, stop):
            below[block[row]] += 0.0 if positive[row] else 0.5
        start = stop


def resampled_auc(score: Array, label: Array, block: Array, copies: Array) -> Array:
    """The AUC for each row of `copies`, which says how many times each block is taken.

    Pairs are counted once for each pair of blocks, so a resample costs nothing per row. With no
    pair to compare, the AUC is 0.5.
    """
    order, blocks = np.argsort(score), copies.shape[1]
    score, label, block = score[order], label[order], block[order].astype(np.int64)
    total, sides = np.zeros(len(copies)), np.zeros(len(copies))
    # Falling rows should score low, so there it is all the others that should win.
    for positive in (label > 0, label >= 0):
        wins = np.zeros((blocks, blocks))
        _count_wins(score, positive, block, np.zeros(blocks), wins)
        pairs = np.prod(
            [copies @ np.bincount(block[rows], minlength=blocks) for rows in (positive, ~positive)],
            axis=0,
        )
        total += ((copies @ wins) * copies).sum(axis=1) / np.maximum(pairs, 1)
        sides += pairs > 0
    return np.where(sides > 0, total / np.maximum(sides, 1), 0.5)


def auc(score: Array, label: Array) -> float:
    return float(resampled_auc(score, label, np.zeros(len(score), np.int64), np.ones((1, 1)))[0])
