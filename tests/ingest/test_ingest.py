"""Files, clean and otherwise, through `ingest` and `rebuild`."""

import bz2
import gzip
import json
import lzma
import random
import resource
import shlex
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest
from support import (
    SPEC,
    START,
    cli,
    contents,
    make_store,
    query,
    random_ticks,
    samples,
    steady,
    table,
)
from table_files import as_parquet
from vendor_files import write, zipped

import streamguard as sg
from streamguard.core import limits
from streamguard.core.arrow import reader_of
from streamguard.sources import merge
from streamguard.sources.labelled_table import read_labelled_table

HEADER = "time,symbol,bid,ask,bid_size,ask_size"
TIMES = [datetime(2024, 5, 13, 11, 59, 59, 250_000, UTC) + timedelta(seconds=n) for n in range(3)]


def text(stamp="%Y-%m-%dT%H:%M:%S.%fZ", numbers="13.91,13.92,16800,900"):
    stamps = [stamp(time) if callable(stamp) else time.strftime(stamp) for time in TIMES]
    return "\n".join([HEADER, *(f"{time},NA,{numbers}" for time in stamps), ""])


def european(csv):
    return csv.replace(",", ";").replace("13.9", "13,9")


def stored(path, name, data, **options):
    file = path.with_name(name)
    file.write_bytes(data if isinstance(data, bytes) else data.encode())
    sg.ingest(path, file, reader=sg.TickReader(**options))
    return query(path, "SELECT symbol, time, bid, ask, bid_size, ask_size FROM quotes ORDER BY seq")


def json_lines(stamp):
    rest = {"Symbol": "NA", "bid": 13.91, "ask": "13.92", "bid_size": 16800, "ask_size": 900}
    return "".join(json.dumps({"time": stamp(time)} | rest) + "\n\n" for time in TIMES)


def as_arrow(writer, csv):
    sink, no_nulls = pa.BufferOutputStream(), arrow_csv.ConvertOptions(null_values=[])
    ticks = arrow_csv.read_csv(pa.BufferReader(csv.encode()), convert_options=no_nulls)
    with writer(sink, ticks.schema) as batches:
        batches.write_table(ticks, 2)
    return sink.getvalue().to_pybytes()


CLEAN = text()
APART = text("%Y-%m-%d,%H:%M:%S.%f").replace("time,", "Date,Time,")
SAME_TICKS = {
    "clean.csv": CLEAN,
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.CSV.BZ2": bz2.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "packed.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "packed.zip": zipped({"a/ticks.csv": CLEAN, "README.txt": "", "__MACOSX/a/._ticks.csv": ""}),
    "file.arrow": as_arrow(pa.ipc.new_file, CLEAN),
    "stream.arrows.gz": gzip.compress(as_arrow(pa.ipc.new_stream, CLEAN)),
    "iso.jsonl": json_lines(datetime.isoformat),
    "epoch.ndjson": "\ufeff" + json_lines(datetime.timestamp).replace("\n", "\r\n"),
    "date-and-time.csv": APART,
    "date-and-time-american.csv": APART.replace("2024-05-13", "5/13/2024"),
    "date-and-time-digits.csv": APART.replace("2024-05-13", "20240513"),
    "date-is-the-stamp.csv": CLEAN.replace("time,", "Date,"),
    "digits.csv": text(lambda t: t.strftime("%Y%m%d%H%M%S%f")[:-3]),
    "digits-apart.csv": text("%Y%m%d %H%M%S%f"),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "no-last-newline.csv": CLEAN.strip(),
    "tabs.txt": CLEAN.replace(",", "\t"),
    "european.csv": european(CLEAN),
    "european-thousands.csv": european(CLEAN).replace("16800", "16.800"),
    "thousands.csv": text(numbers='$13.91,13.92,"16,800",900'),
    "spaces.csv": CLEAN.replace(",", " , "),
    "title.csv": "Quotes, by time\n\n" + CLEAN,
    "empty-rows.csv": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "names.csv": CLEAN.replace(HEADER, "Timestamp,Ticker,BID,Ask Price,BidSize,ask-size"),
    "no-zone.csv": text("%Y-%m-%d %H:%M:%S.%f"),
    "offset.csv": text(lambda t: (t - timedelta(hours=4)).strftime("%Y-%m-%d %H:%M:%S.%f-04:00")),
    "american.csv": text("%m/%d/%Y %I:%M:%S.%f %p"),
    "day-first.csv": text("%d/%m/%Y %H:%M:%S.%f"),
    "month-name.csv": text("%d-%b-%Y %H:%M:%S.%f UTC"),
    "epoch-s.csv": text(lambda t: f"{t.timestamp():.2f}"),
    "epoch-ms.csv": text(lambda t: round(t.timestamp() * 1e3)),
    "epoch-ns.csv": text(lambda t: round(t.timestamp() * 1e3) * 10**6),
}
EXPECTED = [
    {"symbol": "NA", "time": round(time.timestamp() * 1e3) * 10**6}
    | {"bid": 13.91, "ask": 13.92, "bid_size": 16800, "ask_size": 900}
    for time in TIMES
]


@pytest.mark.parametrize("name", SAME_TICKS)
def test_a_file_as_people_save_it_gives_the_same_ticks(path, name):
    assert stored(path, name, SAME_TICKS[name]) == EXPECTED


def test_options_say_what_a_file_does_not(path):
    csv = text(lambda t: (t - timedelta(hours=4)).strftime("%d/%m/%y %H:%M:%S.%f"))
    csv = csv.replace("time,symbol,bid,", "when,buy,").replace(",NA", "")
    options = {
        "symbol": "NA",
        "columns": {"time": "When", "bid": "buy"},
        "timezone": "America/New_York",
    }
    assert stored(path, "own.csv", csv, **options) == EXPECTED


def test_the_offset_of_whole_seconds_in_json_outranks_the_zone(path):
    data = json_lines(lambda t: t.strftime("%Y-%m-%dT%H:%M:%SZ"))
    with pytest.raises(sg.InputError, match="no effect"):
        stored(path, "a.jsonl", data, timezone="Asia/Tokyo")
    found = stored(path, "a.jsonl", data)
    assert [row["time"] for row in found] == [row["time"] - 250 * 10**6 for row in EXPECTED]


@pytest.mark.parametrize("stamp", ["2024-03-10 02:30", "2024-11-03 01:30"])
def test_a_local_time_that_is_not_one_instant_is_refused(path, stamp):
    with pytest.raises(sg.InputError, match="clocks change"):
        stored(path, "a.csv", text(lambda _: stamp), timezone="America/New_York")


def test_a_given_unit_does_not_hide_another(path):
    csv = "time,symbol,bid,ask\n1735689600000000,X,1,1\n1735689601000,X,1,1\n"
    with pytest.raises(sg.InputError, match=r"line 3: .* milliseconds .* microseconds"):
        stored(path, "a.csv", csv, time_unit="us")


def test_a_receive_time_outranks_the_venues_stamp(path):
    csv = f"timestamp,ts_recv,symbol,bid,ask\n{START},{START + 7},X,1,1\n"
    assert stored(path, "a.csv", csv)[0]["time"] == START + 7
    assert query(path, "SELECT event_time FROM quotes") == [{"event_time": START}]


@pytest.mark.parametrize(
    ("stamp", "options"),
    [
        ("2024-05-01 13:00", {"bar_stamp": "end"}),
        ("202405011255", {"bar_stamp": "start", "bar_length": "5m"}),
        ("12:59", {"bar_stamp": "start", "bar_length": "1m", "date": "2024-05-01"}),
        ("2024-04-30", {"bar_stamp": "start", "bar_length": "1d", "timezone": "UTC-13"}),
    ],
)
def test_a_bar_is_a_trade_at_its_close(path, stamp, options):
    csv = f"Date,Open,High,Low,Close,Volume\n{stamp},1,4,1,3,50\n"
    stored(path, "bars.csv", csv, symbol="X", **options)
    trades = query(path, "SELECT time, price, size FROM trades")
    assert trades == [{"time": START, "price": 3, "size": 50}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"price": "close"}}, "bar_stamp="),
        ({"bar_stamp": "start"}, "bar_length="),
        ({"bar_stamp": "end"}, "no time of day"),
    ],
)
def test_no_bar_is_known_before_its_close(path, options, message):
    with pytest.raises(sg.InputError, match=message):
        stored(path, "bars.csv", "time,symbol,close,volume\n2024-05-01,X,1,1\n", **options)


def test_a_dry_run_says_what_an_ingest_then_does(path, tmp_path):
    lines = ["02,1,2", "02,3,2", "01,1,2", "03,1,2"]
    csv = "Timestamp,Bid,Ask\n" + "".join(f"2024-05-01 09:30:{line}\n" for line in lines)
    write(tmp_path, {"in/symbol=X/a.csv": csv, "in/README.md": "", "in/.DS_Store": ""})
    arguments = ("ingest", path, tmp_path / "in", "--timezone", "America/New_York")
    summary = cli(*arguments, "--dry-run").stdout.partition("\n\n")[0]
    assert not path.exists()
    assert summary.splitlines() == [
        "format   csv, 1 file",
        "columns  time='Timestamp', bid='Bid', ask='Ask'",
        "clock    the one stamp (Timestamp)",
        "unit     timestamps",
        "zone     America/New_York",
        "symbols  X",
        "span     2024-05-01T13:30:01Z to 2024-05-01T13:30:03Z",
        "ticks    4 quotes",
        "quality  1 crossed, 1 repeated stamps, 1 out of order",
    ]
    assert summary in cli(*arguments).stdout


@pytest.mark.parametrize("overlapping", [False, True])
def test_more_files_than_may_be_open(path, tmp_path, overlapping):
    def lines(number):  # Long enough that a file is still open after its first batch.
        times = [number + 10**6 * n if overlapping else number * 10**6 + n for n in range(2)]
        return "".join(f"{START + time},X,1,2,{'x' * 40_000}\n" for time in times)

    write(tmp_path, {f"in/{n}/a.csv": "time,symbol,bid,ask,note\n" + lines(n) for n in range(300)})
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))}
    cli("ingest", path, tmp_path / "in/**/*.csv", **limited)
    times = [row["time"] for row in query(path, "SELECT time FROM quotes ORDER BY seq")]
    assert times == sorted(set(times)) and len(times) == 600


def test_a_glob_that_finds_nothing_is_refused(path, tmp_path):
    with pytest.raises(sg.InputError, match="no tick files"):
        sg.ingest(path, tmp_path / "*.csv")


def parquet_bytes():
    sink = pa.BufferOutputStream()
    pq.write_table(arrow_csv.read_csv(pa.BufferReader(CLEAN.encode())), sink)
    return sink.getvalue().to_pybytes()


BAD_FILES = {
    "missing.csv": (CLEAN.replace("ask,", "other,"), "the column 'ask' is missing"),
    "word.csv": (
        CLEAN + "\n2024-05-14,NA,cheap,1,1,1\n",
        "line 6: column 'bid': 'cheap' is not a number",
    ),
    "time.csv": (CLEAN + "noon,NA,1,1,1,1\n", "line 5: column 'time': 'noon' is not a time"),
    "no-day.csv": (CLEAN + "2024-02-30 10:00,NA,1,1,1,1\n", "line 5: .* is not a time"),
    "no-time.csv": (CLEAN + ",NA,1,1,1,1\n", "line 5: column 'time': it is empty"),
    "no-symbol.csv": (CLEAN + "2024-05-14,,1,1,1,1\n", "line 5: column 'symbol': it is empty"),
    "cut.csv": (CLEAN[:-14], "line 4: it has 4 fields .* cut short"),
    "cut-at-comma.csv": (CLEAN[:-4], "line 4: the file is cut short"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-12], "cut short"),
    "cut.csv.zst": (SAME_TICKS["packed.csv.zst"][:-12], "cut short"),
    "cut.parquet": (parquet_bytes()[:-30], "cut short"),
    "cut.arrow": (SAME_TICKS["file.arrow"][:-30], "cut short"),
    "cut.jsonl": (SAME_TICKS["iso.jsonl"][:-9], "line 5: "),
    "type.jsonl": (SAME_TICKS["iso.jsonl"] + '{"bid": []}\n{}\n', "line 7: .*bid"),
    "array.json": ('[{"time": 1}]', "JSON lines"),
    "bars.csv": ("time,symbol,close,volume\n2024-05-01 10:00,X,1,1\n", "bar_stamp="),
    "days.csv": (text("%Y-%m-%d").replace("time,", "date,"), "no time of day"),
    "hours.csv": (text("%H:%M:%S"), "line 2: .* time of day. Give date="),
    "folder.tar": (bytes(257) + b"ustar" + bytes(250), "tar archive"),
    "empty.csv": ("", "empty"),
    "header-only.csv": (HEADER + "\n", "no ticks"),
    "utf16.csv": (CLEAN.encode("utf-16"), "UTF-8"),
    "long.csv": (CLEAN + "x" * (2 << 20), "limit of 1,048,576 bytes"),
    "day-or-month.csv": (text("%m/02/%Y %H:%M"), "'05/02/2024' may have .* date_order="),
    "comma.csv": (european(text(numbers="1,2,3,4")).replace(";1;", ";1,234;"), "decimal="),
    "units.csv": (
        "time,symbol,price,size\n1735689599000,X,1,1\n1735689600000000,X,1,1\n1735689601000,X,1,1\n",
        r"line 3: .* microseconds \(us\), but the column is in milliseconds \(ms\)",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_and_makes_no_store(path, name):
    data, message = BAD_FILES[name]
    with pytest.raises(sg.InputError, match=f"{name}: .*{message}"):
        stored(path, name, data)
    assert not path.exists()


def test_a_fault_deep_in_a_file_leaves_the_store_as_it_was(path, tmp_path):
    make_store(path, steady(0, 50))
    before, rows = contents(path), 1_300_000
    lines = "".join(f"{START + 10**11 + n * 10**6},X,100,101\n" for n in range(rows))
    (tmp_path / "big.csv").write_text(f"time,symbol,bid,ask\n{lines}oops,X,1,1\n")
    error = cli("ingest", path, tmp_path / "big.csv", status=2).stderr
    assert f"big.csv: line {rows + 2}: column 'time': 'oops'" in error and error.count("\n") == 1
    assert contents(path) == before


@pytest.mark.parametrize(
    "layout", ["one file", "by kind", "by symbol", "shuffled", "reversed files"]
)
def test_files_are_merged_by_time(path, tmp_path, monkeypatch, layout):
    for name, rows in (("BATCH_ROWS", 32), ("_FEWEST_ROWS", 2)):
        monkeypatch.setattr(merge, name, rows)
    ticks = random_ticks(4, 500)
    instants = list({tick["time"]: None for tick in ticks})
    random.Random(0).shuffle(instants)
    parts = {
        "one file": [ticks],
        "by kind": [[t for t in ticks if "price" in t], [t for t in ticks if "bid" in t]],
        "by symbol": [sorted(ticks, key=lambda tick: tick["symbol"])],
        "shuffled": [sorted(ticks, key=lambda tick: instants.index(tick["time"]))],
        "reversed files": [
            [t for t in ticks if (t["time"] > instants[0]) == late] for late in (1, 0)
        ],
    }[layout]
    files = [as_parquet(tmp_path / f"{n}.parquet", part) for n, part in enumerate(parts)]
    assert sg.ingest(path, files, sg.Spec.from_dict(SPEC)).ticks == len(ticks)
    assert samples(path) == samples(make_store(tmp_path / "pushed", ticks))


def test_the_same_file_twice_changes_nothing(path, tmp_path):
    file = as_parquet(tmp_path / "day.parquet", steady(0, 50))
    assert sg.ingest(path, [file, file]).ticks == 100
    before = contents(path)
    assert "skipped" in cli("ingest", path, file.rename(tmp_path / "renamed.parquet")).stdout
    assert contents(path) == before


def test_an_older_file_is_refused_with_the_rebuild_that_takes_it_in(path, tmp_path):
    early, late = steady(0, 60), steady(50, 100)
    files = [
        as_parquet(tmp_path / f"day {n}.parquet", part) for n, part in enumerate([early, late])
    ]
    sg.ingest(path, files[1], sg.Spec.from_dict(SPEC))
    error = cli("ingest", path, files[0], status=2).stderr
    assert "day 0.parquet: row 1: its time 2024-05-01T13:00:00Z is older" in error
    output = cli(*shlex.split(error.partition("run: streamguard")[2]), cwd=tmp_path).stdout
    assert "20 ticks in the files gave way" in output
    assert samples(tmp_path / "NEW_STORE") == samples(
        make_store(tmp_path / "whole", steady(0, 100))
    )
    assert sg.ingest(tmp_path / "NEW_STORE", files).files == []


@pytest.mark.parametrize("with_file", [False, True])
def test_a_rebuild_makes_the_same_choices_under_a_new_spec(path, tmp_path, with_file):
    ticks, spec = random_ticks(9, 500, messy=True), SPEC | {"sampling": {"ticks": 2}}
    extra = steady(0, 30, "Z") if with_file else []
    files = [as_parquet(tmp_path / "z.parquet", extra)] if with_file else []
    make_store(path, ticks[:300])
    sg.rebuild(path, tmp_path / "new", files, sg.Spec.from_dict(spec))
    make_store(path, ticks[300:])
    sg.rebuild(path, tmp_path / "new", files)  # It catches up.
    assert samples(tmp_path / "new") == samples(
        make_store(tmp_path / "direct", extra + ticks, spec)
    )
    assert sg.verify(tmp_path / "new", replay=True).faults == []
    with pytest.raises(sg.InputError, match="already a store"):
        sg.rebuild(path, tmp_path / "direct")


@pytest.mark.parametrize(
    ("limit", "ticks", "message"),
    [
        ("MAX_OPEN_LABELS", steady(0, 9), "5 labels open"),
        (
            "MAX_WAITING_TRADES",
            [{"time": START, "symbol": "X", "price": 1.0, "size": 1.0}] * 6,
            "5 trades",
        ),
    ],
)
def test_ingest_refuses_past_a_limit(path, tmp_path, monkeypatch, limit, ticks, message):
    monkeypatch.setattr(limits, limit, 5)
    spec = sg.Spec.parse("sampling.ticks = 1")
    with pytest.raises(sg.InputError, match=message):
        sg.ingest(path, as_parquet(tmp_path / "a.parquet", ticks), spec)
    assert sg.ingest(path, as_parquet(tmp_path / "b.parquet", ticks[:5]), spec).ticks == 5


def test_one_mistyped_year_is_refused(path, tmp_path):
    ticks = steady(0, 200)
    ticks[50]["time"] += 365 * 86_400 * 10**9
    with pytest.raises(sg.InputError, match=r"row 52: .* steps back from 2025-05-01"):
        sg.ingest(path, as_parquet(tmp_path / "a.parquet", ticks))


def test_newest_first_is_sorted_unless_ties_make_it_ambiguous(path, tmp_path):
    ticks = steady(0, 20)
    with pytest.raises(sg.InputError, match="newest to oldest"):
        sg.ingest(path, as_parquet(tmp_path / "a.parquet", [ticks[-1], *ticks[::-1]]))
    assert sg.ingest(path, as_parquet(tmp_path / "b.parquet", ticks[::-1])).ticks == 40


def test_a_finished_table_is_read_as_people_save_it(tmp_path):
    clean = "t0,t1,symbol,ret,x\n2024-05-13T10:00Z,2024-05-13T10:01Z,NA,0.25,\n"
    saved = (
        "Labels\n\nT0;T1;Symbol;Ret;x\r\n13.05.2024 10:00;13.05.2024 10:01; NA;0,25;\r\n;;;;\r\n"
    )
    found = []
    for number, content in enumerate((clean, saved)):
        (file := tmp_path / f"{number}.csv").write_text(content)
        found.append(read_labelled_table(file).to_pylist())
    assert found[0] == found[1] and (found[0][0]["symbol"], found[0][0]["ret"]) == ("NA", 0.25)


@pytest.mark.parametrize(
    ("stamp", "message"),
    [
        ("1.71559E+12", "rounded"),
        ("30:00.0", "no hour"),
        ("45425.395833", "spreadsheet's number for a day"),
        ("5/13/2024 9:30", "no seconds, and 4 ticks"),
        ("2024-05-13T09:30+02:00", "no seconds"),
    ],
)
def test_times_that_a_spreadsheet_has_cut_are_refused(path, stamp, message):
    with pytest.raises(sg.InputError, match=f"line 2: .*{message}"):
        stored(path, "a.csv", "time,symbol,bid,ask\n" + f"{stamp},X,1,2\n" * 4)


def test_ticks_stamped_with_their_minute_can_count_from_its_end(path):
    csv = "time,symbol,bid,ask\n" + "2024-05-01 12:59,X,1,2\n" * 4
    found = stored(path, "a.csv", csv, bar_stamp="start", bar_length="1m")
    assert [row["time"] for row in found] == [START] * 4


def test_numbers_count_from_the_midnight_of_a_given_date(path):
    csv = text(lambda t: (t.hour - 4) * 3600 + t.minute * 60 + t.second + 0.25)
    options = {"date": "2024-05-13", "time_unit": "s", "timezone": "America/New_York"}
    assert stored(path, "a.csv", csv, **options) == EXPECTED


def test_features_with_nothing_to_read_are_named(path):
    features = {"flow": SPEC["features"]["flow"], "deep": {"kind": "depth_imbalance", "levels": 2}}
    assert make_store(path, steady(0, 30), SPEC | {"features": features}).status()["notes"] == [
        "The store has no trades, so there is nothing in flow.",
        "The store has no order books, so there is nothing in deep.",
    ]


@pytest.mark.parametrize("save", ["to_csv", "to_parquet", "to_feather"])
def test_an_unnamed_pandas_index_is_the_time_only_if_it_holds_times(path, tmp_path, save):
    frame, spec = table(steady(0, 30)).to_pandas(), sg.Spec.from_dict(SPEC)
    frame["time"] = frame["time"].astype("datetime64[ns, UTC]")
    getattr(frame.set_index("time").rename_axis(None), save)(tmp_path / "times")
    sg.ingest(path, tmp_path / "times", spec)
    assert samples(path) == samples(make_store(tmp_path / "pushed", steady(0, 30))) != []
    getattr(frame.drop(columns="time").iloc[[0, 1, 5]], save)(tmp_path / "counts")
    with pytest.raises(sg.InputError, match="'time' is missing"):
        sg.ingest(tmp_path / "other", tmp_path / "counts")


@pytest.mark.parametrize(("start", "stop"), [(0, 6), (2, 5), (6, 6)])
@pytest.mark.parametrize("in_arrow", [True, False])
def test_arrows_threads_are_given_no_python_object_to_let_go_of(in_arrow, start, stop):
    """One that does so while the process exits aborts it."""
    block = memoryview(pa.allocate_buffer(6) if in_arrow else bytearray(6)).cast("B")
    block[:] = b"abcdef"
    part = block[start:stop]
    reader = reader_of(part)
    part.release()  # BufferError if the reader still holds it
    assert reader.read() == b"abcdef"[start:stop]
