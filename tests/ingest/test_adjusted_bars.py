"""A split counts once, however the files that tell of it are cut, repeated and replaced."""

import pytest
from support import query, samples

import streamguard as sg

SPEC = sg.Spec.from_dict(
    {"price": "trade", "sampling": {"ticks": 1}, "label": {"horizon": "1d", "max_gap": "3d"}}
)
DAILY = sg.TickReader(bar_stamp="start", bar_length="1d", timezone="UTC")
SPLIT = [(150, 100)] * 5 + [(100, 100)] * 5


@pytest.fixture
def save(tmp_path):
    def write(name, rows, start=0):
        lines = [f"2024-06-{start + n + 1:02},A,{c},{a},10" for n, (c, a) in enumerate(rows)]
        (tmp_path / name).write_text("\n".join(["Date,symbol,Close,Adj Close,Volume", *lines]))
        return tmp_path / name

    return write


def factors(folder, *rows):
    text = "".join(f"{time},A,{factor}\n" for time, factor in rows)
    (file := folder / f"factors{len(list(folder.iterdir()))}.csv").write_text(
        f"time,symbol,factor\n{text}"
    )
    return file


def assert_flat(store):
    returns = [row["ret"] for row in samples(store) if row["ret"] is not None]
    assert len(returns) >= 5 and returns == pytest.approx([0] * len(returns), abs=1e-4)


def test_overlapping_downloads_give_a_dividend_once(path, save):
    bars = [(50, 47.87)] * 5 + [(47.87, 47.87)] * 5
    later = [(close, round(adjusted * 0.98765, 6)) for close, adjusted in bars]
    sg.ingest(path, [save("a.csv", bars[:7]), save("b.csv", later[3:], 3)], SPEC, reader=DAILY)
    assert_flat(path)


def test_a_row_that_repeats_the_bars_split_is_refused(path, tmp_path, save):
    files = [save("a.csv", SPLIT), factors(tmp_path, ("2024-06-06", 0.666667))]
    with pytest.raises(sg.InputError, match="count twice"):
        sg.ingest(path, files, SPEC, reader=DAILY)


def test_a_split_between_two_files_is_asked_about(path, tmp_path, save):
    sg.ingest(path, save("a.csv", SPLIT[:5]), SPEC, reader=DAILY)
    later = save("b.csv", SPLIT[5:], 5)
    with pytest.raises(sg.InputError, match=r"steps by 0.666667 .* at 2024-06-07T00:00:00Z"):
        sg.ingest(path, later, reader=DAILY)
    sg.ingest(path, [later, factors(tmp_path, ("2024-06-07T00:00:00Z", 0.666667))], reader=DAILY)
    assert_flat(path)


def test_a_bar_with_no_adjusted_close_is_ignored(path, save):
    bars = [*SPLIT[:5], (100, ""), *SPLIT[6:]]
    assert sg.ingest(path, save("a.csv", bars), SPEC, reader=DAILY).ignored == {"missing": 1}
    assert_flat(path)


def test_corrected_bars_take_their_adjustments_with_them(path, tmp_path, save):
    flat = [(100, 100)] * 10
    sg.ingest(path, save("a.csv", [*flat[:4], (110, 100), *flat[5:]]), SPEC, reader=DAILY)
    sg.rebuild(path, tmp_path / "new", replace=save("b.csv", flat), reader=DAILY)
    assert query(tmp_path / "new", "FROM adjustments") == []
    assert_flat(tmp_path / "new")


def test_a_replacement_leaves_the_adjustments_between_its_rows(path, tmp_path):
    times = [f"2024-06-0{day}T12:00:00Z" for day in (1, 2, 3)]
    sg.ingest(path, factors(tmp_path, *zip(times, (2, 0.6667, 3), strict=True)))
    sg.ingest(path, factors(tmp_path, (times[1], 0.666667)))
    sg.rebuild(path, tmp_path / "new", replace=factors(tmp_path, (times[0], 0.5), (times[2], 0.3)))
    kept = query(tmp_path / "new", "FROM adjustments ORDER BY time")
    assert [row["factor"] for row in kept] == [0.5, 0.6667, 0.3]
