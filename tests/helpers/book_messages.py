"""Level-2 messages for tests."""

import random

from support import START, S


def message(seconds, bids, asks, snapshot=False, symbol="X", **numbers):
    sides = {
        "bids": [list(map(float, level)) for level in bids],
        "asks": [list(map(float, level)) for level in asks],
    }
    return (
        {"time": START + round(seconds * S), "symbol": symbol, "snapshot": snapshot}
        | sides
        | numbers
    )


def random_messages(seed):
    rng, numbers, messages = random.Random(seed), {"A": 0, "B": 0}, []
    for step in range(400):
        symbol, snapshot = rng.choice("AB"), rng.random() < 0.08
        count = rng.choice([3, 90]) if snapshot else 3
        bids, asks = (
            [
                (100 + side * level / 10, rng.randrange(3))
                for level in rng.sample(range(1, 3 * count), count)
            ]
            for side in (-1, 1)
        )
        numbers[symbol] += 2 if rng.random() < 0.02 else 1
        messages.append(
            message(step / 4, bids, asks, snapshot, symbol, last_update=numbers[symbol])
        )
    return messages
