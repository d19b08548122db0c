"""Text that is not UTF-8."""

import gzip

import pytest
from support import START, steady
from table_files import as_parquet
from vendor_files import write, zipped

import streamguard as sg
from streamguard.sources.tick_file import find_files

ROWS = 3_000  # enough for several blocks
TEXT = "time,symbol,bid,ask\r\n" + "".join(f"{START + n},平安银行,1,2\r\n" for n in range(ROWS))
PACKING = {"a.csv": bytes, "a.csv.gz": gzip.compress, "a.zip": lambda data: zipped({"a.csv": data})}


def symbols(files, **options):
    found = find_files(files, sg.TickReader(**options))
    return [name for file in found for b in file.batches(1) for name in b["symbol"].to_pylist()]


@pytest.mark.parametrize("name", PACKING)
@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-be"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, name, encoding):
    files = write(tmp_path, {name: PACKING[name](TEXT.encode(encoding))})
    with pytest.raises(sg.InputError, match="encoding="):
        symbols(files)
    assert symbols(files, encoding=encoding) == ["平安银行"] * ROWS


def test_an_encoding_leaves_binary_files_alone(tmp_path):
    write(tmp_path, {"a.csv": TEXT.encode("utf-16")})
    as_parquet(tmp_path / "b.parquet", steady(0, 1))
    assert symbols(tmp_path, encoding="utf-16", timezone="UTC") == ["平安银行"] * ROWS + ["X"] * 2


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (TEXT.encode("gbk"), "ascii", "a.csv: its text is in another encoding"),
        (TEXT.encode("utf-16")[:-1], "utf-16", "a.csv: its text is in another encoding"),
        (TEXT.encode("gbk"), "utf-8", "not UTF-8"),
        (b"", "klingon", "unknown encoding"),
        (b"", "base64", "unknown encoding"),
    ],
    ids=range(5),
)
def test_a_wrong_encoding_is_named(tmp_path, data, encoding, message):
    with pytest.raises(sg.InputError, match=message):
        symbols(write(tmp_path, {"a.csv": data}), encoding=encoding)
