"""Plain ticks in an MQTT message: a JSON object, an array of them, or an Arrow IPC batch."""

from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta, Struct

from streamguard.core.arrow import TIME, Array, make_table, to_arrow, to_numpy, to_text, whole
from streamguard.core.errors import InputError
from streamguard.core.limits import MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from streamguard.ticks import arrow_messages, codes, schema
from streamguard.ticks.book_messages import SIDES, as_pairs
from streamguard.ticks.column_names import VALUE_COLUMNS, find_columns, find_context
from streamguard.ticks.incomplete_times import require_time_of_day
from streamguard.ticks.time_parser import TimeParser

HEADER_KEY = b"streamguard"
TIMELY, DELAYED, OVERSIZED, CONNECTION_LOST, JOURNAL_DAMAGED = range(5)
KEPT_BYTES = 1 << 16  # of a message that is set aside

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Kind = Annotated[int, Meta(ge=0, lt=len(codes.KINDS))]
Stamp = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]


class Message(Struct, array_like=True, gc=False):
    """A message as it arrived, or (CONNECTION_LOST, JOURNAL_DAMAGED) the news of a loss."""

    arrival_time: int
    topic: str
    payload: bytes
    packet_id: int = 0  # 0 if the broker expects no acknowledgement
    state: int = TIMELY  # DELAYED: it waited in the broker, so its arrival says nothing of its age


class Header(Struct, omit_defaults=True):
    """What a Publisher says about a batch, in the metadata of its schema."""

    source: Name
    run: Annotated[str, Meta(pattern="^[0-9a-f]{1,64}$")]  # new each time that it starts counting
    first: Count  # the number of the first tick, or of the next if there is none
    count: Count  # of the numbers that this batch uses
    oldest: Count  # the first number that it could still send again
    attempt: Count = 0
    sent_at: Stamp | None = None
    heartbeat: Stamp | None = None
    symbols: list[str] = []  # those that the heartbeat is for
    gap: list[str] = []  # those that lost ticks before this batch
    from_files: bool = False  # Then, as in `ingest`, no tick may be behind the store.
    starts: list[tuple[str, Kind, Stamp]] = []  # in their first batch: when each symbol begins
    commit: bool = False  # It has sent everything, and waits until readers can see that.
    closing: bool = False  # It sends no more, so a standby need not wait.


class Answer(Struct, omit_defaults=True):
    """What the guard sends back to one run of a Publisher."""

    seq: int  # everything up to this number is on its disk
    resend_attempt: int | None = None  # the attempt in which it missed a batch
    refusal: str | None = None  # why it takes no more
    committed_ticks: int | None = None  # in the store, once it has made the commit asked for
    snapshots: list[str] = []  # the symbols whose order book it needs whole


_JSON_TYPES: dict[str, Any] = {
    schema.TIME: Stamp | str,
    schema.TEXT: str,
    schema.NUMBER: float,
    schema.WHOLE: Count,
    schema.CODE: int | str,
    schema.LEVEL_LIST: list[tuple[float, float]],
    schema.FLAG: bool,
}
_JSON_FIELDS = {name: _JSON_TYPES[type] for name, type in schema.GIVEN.items()}
_JSON_FIELDS |= {"recv_time": Stamp | str, "heartbeat": Stamp | str, "symbols": list[str]}
_JSON_FIELDS |= {"venue": Any}
if TYPE_CHECKING:
    JsonTick = Any
else:
    JsonTick = msgspec.defstruct(
        "JsonTick",
        [(name, type | None, None) for name, type in _JSON_FIELDS.items()],
        gc=False,
        forbid_unknown_fields=True,
    )

_decode_ticks = msgspec.json.Decoder(JsonTick | list[JsonTick], strict=False).decode
_decode_objects = msgspec.json.Decoder(dict[str, Any] | list[dict[str, Any]]).decode
_decode_header = msgspec.json.Decoder(Header).decode
_ARROW_TYPES = {
    schema.NUMBER: pa.float64(),
    schema.WHOLE: pa.int64(),
    schema.LEVEL_LIST: pa.list_(pa.list_(pa.float64(), 2)),
    schema.FLAG: pa.bool_(),
}
# A reader wants both columns of a pair, though a tick may leave one out.
_PARTNERS = dict(zip(schema.NUMBERS[::2], schema.NUMBERS[1::2], strict=True))
_PARTNERS |= {second: first for first, second in _PARTNERS.items()}
_JSON_EXPANSION = 20  # Python's objects take about so many times the bytes of their text.
_MAX_KEY_CHARACTERS = 10_000  # of all the keys of one object


def decode(message: Message) -> tuple[list[JsonTick] | pa.Table, int]:
    """The ticks, and about how many bytes of memory they take."""
    payload = message.payload
    if message.state == OVERSIZED:
        raise InputError(f"the message is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
    if payload.startswith(arrow_messages.STARTS):
        return arrow_messages.read(payload)
    return _json(payload), _JSON_EXPANSION * len(payload)


def _json(payload: bytes) -> list[JsonTick]:
    arrow_messages.require_few(payload.count(b"{"))  # before each becomes an object
    try:
        try:
            decoded = _decode_ticks(payload)
        except msgspec.ValidationError:
            decoded = _json_with_other_keys(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        advice = ". A time is ISO text or integer nanoseconds" * str(error).endswith("time`")
        raise InputError(f"it is not ticks in JSON or Arrow: {error}{advice}") from None
    ticks: list[JsonTick] = decoded if isinstance(decoded, list) else [decoded]
    for tick in ticks:
        if tick.bid is None and tick.ask is None and tick.price is None and tick.heartbeat is None:
            _require_other_kind(tick)
        # The reader asks this of a table, where another message's ticks could answer for these.
        if tick.source is None and tick.source_seq is not None and tick.heartbeat is None:
            raise InputError("'source_seq' counts the ticks of a 'source', which is missing")
    return ticks


def _require_other_kind(tick: JsonTick) -> None:
    if tick.bids is not None or tick.asks is not None:
        if tick.snapshot is None:
            raise InputError("a book message needs 'snapshot': true or false")
    elif tick.name is None:
        if tick.factor is None:
            raise InputError("a tick needs bid and ask, or price")
    elif tick.known_at is None:
        raise InputError("an external value needs 'known_at', the time at which it became known")


def _json_with_other_keys(payload: bytes) -> list[JsonTick]:
    decoded = _decode_objects(payload)
    renamed = [
        {name: item[key] for name, key in _plain_keys(tuple(item))}
        for item in (decoded if isinstance(decoded, list) else [decoded])
    ]
    return msgspec.convert(renamed, list[JsonTick], strict=False)


@lru_cache(maxsize=64)
def _plain_keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    if sum(map(len, keys)) > _MAX_KEY_CHARACTERS:
        raise InputError(f"a tick's keys are over the limit of {_MAX_KEY_CHARACTERS:,} characters")
    own = [(key, key) for key in keys if key in ("event_time", "heartbeat", "symbols")]
    others = [key for key in keys if key != "event_time"]
    own += [(name, keys[at]) for name, at in find_context(keys, {}).items() if name == "venue"]
    return own + [(name, others[at]) for name, at in find_columns(others).items()]


def claims(message: Message) -> list[tuple[str | None, str | None]] | None:
    """The source and symbol of each tick in a bad message, or None if not even that is legible."""
    try:
        decoded = _decode_objects(message.payload[:KEPT_BYTES])
        items = [
            {name: item[key] for name, key in _plain_keys(tuple(item)) if item[key] is not None}
            for item in (decoded if isinstance(decoded, list) else [decoded])
        ]
    except (ValueError, msgspec.DecodeError, RecursionError, InputError):
        return None

    def text(item: dict[str, Any], name: str) -> str | None:
        return item[name] if type(item.get(name)) is str else None

    ticks = (item for item in items if item.keys().isdisjoint(("heartbeat", "factor")))
    return [(text(tick, "source"), text(tick, "symbol")) for tick in ticks]


def header_of(table: pa.Table) -> Header | None:
    text = (table.schema.metadata or {}).get(HEADER_KEY)
    try:
        return None if text is None else _decode_header(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"its publisher's header is wrong: {error}") from None


def encode(table: pa.Table, header: Header) -> bytes:
    table = table.replace_schema_metadata({HEADER_KEY: msgspec.json.encode(header)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()


def json_table(ticks: list[JsonTick], arrival_times: Array) -> pa.Table:
    """The ticks as plain columns. One without a time gets its arrival time."""

    def column(name: str) -> list[Any] | None:
        cells = list(map(attrgetter(name), ticks))
        return None if cells.count(None) == len(cells) else cells

    times = arrival_times
    for name in ("time", "recv_time"):
        if (cells := column(name)) is not None:
            stamps = _stamps(cells)
            times = np.where(to_numpy(stamps.is_valid().cast("int8")), to_numpy(stamps), times)
    is_value = np.zeros(len(ticks), bool)
    if (cells := column("known_at")) is not None:
        is_value = np.array([cell is not None for cell in cells])
    # A value's `time` is what it describes, which its arrival cannot stand for.
    columns = {
        "time": to_arrow(times, TIME, ~is_value | (times != arrival_times)),
        "symbol": _words(column("symbol") or [None] * len(ticks)),
    }
    for name, kind in schema.GIVEN.items():
        if name not in ("time", "symbol", *VALUE_COLUMNS) and (cells := column(name)) is not None:
            columns[name] = _typed(cells, kind)
            if name in _PARTNERS:
                columns.setdefault(_PARTNERS[name], pa.nulls(len(ticks), pa.float64()))
    if (cells := column("venue")) is not None:
        columns["venue"] = _words([None if cell is None else str(cell) for cell in cells])
    if "factor" in columns:
        given = (time for t in ticks if t.factor is not None for time in (t.time, t.recv_time))
        if any(type(time) is str and ":" not in time for time in given):
            raise InputError("an adjustment needs a time of day, since markets' days start apart")
    if is_value.any():
        require_time_of_day(
            pa.array([t.known_at for t in ticks if type(t.known_at) is str], pa.string())
        )
        columns["name"], columns["known_at"] = (
            _words(column("name") or [None] * len(ticks)),
            _stamps(column("known_at") or []),
        )
        columns["value"] = pa.array([tick.value for tick in ticks], pa.float64())
    return pa.table(columns)


def _typed(cells: list[Any], kind: str) -> pa.Array:
    if kind in _ARROW_TYPES:
        return pa.array(cells, _ARROW_TYPES[kind])
    return _stamps(cells) if kind == schema.TIME else _words(cells)


def _words(cells: list[Any]) -> pa.Array:
    codes = {word: code for code, word in enumerate(dict.fromkeys(cells))}
    words = ["" if word is None else str(word) for word in codes]
    return to_text(np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)), words)


def _stamps(cells: list[Any]) -> pa.Array:
    """Times from a mixture of integers in nanoseconds, text and None."""
    if str not in set(map(type, cells)):
        return whole(pa.array(cells, pa.int64())).view(TIME)
    text = TimeParser("ns").read(
        pa.array([c if type(c) is str else None for c in cells], pa.string())
    )
    numbers = pa.array([c if type(c) is int else None for c in cells], pa.int64()).view(TIME)
    return text.fill_null(numbers) if numbers.null_count < len(cells) else text


def as_plain(ticks: pa.Table) -> pa.Table:
    """Ticks and values as a `TickReader` would take them."""
    columns = dict(zip(ticks.column_names, ticks.columns, strict=True))
    kinds = columns.pop("kind", None)
    if "is_snapshot" in columns:
        columns["snapshot"] = columns.pop("is_snapshot").cast(pa.bool_())
        columns |= {side: as_pairs(whole(columns[side])) for side in SIDES if side in columns}
    if "value" in columns and kinds is not None:
        is_value, symbols = (
            to_arrow(to_numpy(kinds) == codes.VALUE),
            columns["symbol"].cast(pa.string()),
        )
        no_text, no_time = pa.nulls(len(ticks), pa.string()), pa.nulls(len(ticks), TIME)
        columns |= {
            "name": pc.if_else(is_value, symbols, no_text),
            "symbol": pc.if_else(
                is_value, columns.pop("owner", no_text).cast(pa.string()), symbols
            ),
            "known_at": pc.if_else(is_value, columns["recv_time"], no_time),
            "recv_time": pc.if_else(
                is_value, columns.get("event_time", no_time), columns["recv_time"]
            ),
        }
    return make_table(columns)
