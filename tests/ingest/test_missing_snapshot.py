"""Changes to a book are of no use without a snapshot, which may come from elsewhere."""

import pytest
from support import query
from vendor_files import CHANGES, SNAPSHOT, capture, stream, tardis, write

import streamguard as sg

DIFF = stream("depth", e="depthUpdate", U=11, u=12, b=[["100", "1"]], a=[])
TRADE = stream("trade", e="trade", t=1, p="100", q="1", m=True)


@pytest.mark.parametrize(
    "text", [capture(DIFF), capture(DIFF, TRADE), tardis(CHANGES, (0, "false,bid,99,1"))]
)
def test_changes_alone_are_refused(path, tmp_path, text):
    with pytest.raises(sg.InputError, match=r"changes to the book of .* no snapshot"):
        sg.ingest(path, write(tmp_path / "in", {"a": text}))


@pytest.mark.parametrize("together", [True, False])
def test_the_snapshot_may_be_in_another_file_or_in_the_store(path, tmp_path, together):
    lines = capture(SNAPSHOT | {"symbol": "ETHUSDT"}, DIFF).splitlines(keepends=True)
    folder = write(tmp_path / "in", dict(zip("ab", lines, strict=True)))
    for files in [folder] if together else [folder / "a", folder / "b"]:
        sg.ingest(path, files)
    assert query(path, "SELECT bid FROM quotes ORDER BY time") == [{"bid": 99}, {"bid": 100}]
