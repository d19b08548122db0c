"""A vendor's file with a few bytes changed gives ticks that the engine takes, or a clear error."""

import json
from contextlib import suppress

import pytest
import vendor_files as vendors
from hypothesis import given, settings
from hypothesis import strategies as st

import streamguard as sg
from streamguard.engine.book_builder import BookBuilder
from streamguard.engine.grouping import by_symbol
from streamguard.sources.tick_file import find_files

pytestmark = pytest.mark.timeout(120)

BOOK = vendors.dbn_file("mbp-1", *vendors.event(1))
LEVELS = [
    (0, 10, "b", "snap", 99, 1, -1),
    (0, 10, "a", "snap", 101, 2, -1),
    (1, 12, "b", "set", 98, 1, 10),
]
CHANGES = [(0, 4, 0, "0", "0"), (0, 1, 1, "99", "1"), (1, 3, 1, "99", "1")]
FILES = {
    "databento csv": vendors.exported(BOOK, pretty_px=False, pretty_ts=False),
    "databento json": vendors.exported(BOOK, "json"),
    "databento indented": json.dumps(
        json.loads(vendors.exported(BOOK, "json").split()[0]), indent=1
    ),
    "binance-depth": vendors.binance_depth(*LEVELS),
    "bybit": vendors.bybit(
        ("snapshot", 7, [["99", "1"]], [["101", "2"]]), ("delta", 8, [], [["101", "0"]])
    ),
    "metatrader": vendors.metatrader("99,101,,,6", ",,101,2,56", "98,,,,2"),
    "nautilus trades": vendors.nautilus(price=["2.5"], size=["4"], aggressor_side=[2]),
    "nautilus changes": vendors.nautilus_changes(*CHANGES),
    "histdata": "20210704 170000065,1.1212,1.1217,0\n20210709 165900000,1.1212,1.1217,0\n",
}
# Bytes that mean something to a parser come more often than chance would bring them.
LETTERS = st.sampled_from([bytes([byte]) for byte in b'09-.,\t\n"{}[] e']) | st.binary(max_size=1)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_vendors_file(tmp_path, name):
    original = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    reader = sg.TickReader(timezone="UTC" if name == "metatrader" else None)
    file_name = vendors.METATRADER_NAME

    def taken(data):
        [file] = find_files(vendors.write(tmp_path, {file_name: data}), reader)
        builder = BookBuilder(sg.Spec.default())
        return [builder.assemble(*by_symbol(batch)) for batch in file.batches(1000)]

    @settings(max_examples=100)
    @given(st.lists(st.tuples(st.integers(0, len(original)), LETTERS), min_size=1, max_size=3))
    def read(changes):
        data = bytearray(original)
        for at, letter in changes:
            data[at : at + 1] = letter
        with suppress(sg.InputError):
            taken(bytes(data))

    assert taken(original)
    read()
