"""Plain ticks as files."""

import ast
import json
import re

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from support import rows, table

import streamguard as sg
from streamguard.core.arrow import concat
from streamguard.sources.tick_file import find_files, unseen


def as_parquet(path, ticks):
    pq.write_table(
        table(ticks).cast(table(ticks).schema.set(0, pa.field("time", pa.timestamp("ns")))), path
    )
    return path


def read_files(files, batch=1000, **options):
    """The ticks that a command's files give, in one table and with no store."""
    found, _ = unseen(find_files(files, sg.TickReader(**options)), set())
    return concat([ticks for file in found for ticks in file.batches(batch)]).combine_chunks()


def cells(ticks, *names):
    """These columns as tuples, with times in nanoseconds. One name gives plain values."""
    names = ["recv_time" if name == "time" else name for name in names]
    found = [tuple(map(row.get, names)) for row in rows(ticks)]
    return [one[0] for one in found] if len(names) == 1 else found


def saved(folder, text, name="a.csv"):
    """A CSV text as a file, of the format that its name ends in."""
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".csv":
        path.write_text(text)
        return path
    typed = arrow_csv.read_csv(pa.BufferReader(text.encode()))
    if path.suffix == ".jsonl":
        lines = (json.dumps(row, default=str) + "\n" for row in typed.to_pylist())
        path.write_text("".join(lines))
    else:
        {".parquet": pq.write_table, ".arrow": feather.write_feather}[path.suffix](typed, path)
    return path


def refused(files, cause, **options):
    """The options that the refusal of these files advises, each as keyword arguments."""
    with pytest.raises(sg.InputError, match=cause) as error:
        read_files(files, **options)
    advice = re.findall(r'(\w+)=("[^"]*"|True|\{[^}]*\})', str(error.value))
    return [{name: ast.literal_eval(value)} for name, value in advice]


FORMATS = ["a.csv", "a.parquet", "a.arrow", "a.jsonl"]
