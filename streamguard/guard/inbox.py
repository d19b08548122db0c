"""Journalled messages into the guard: each tick once, and each loss on record.

What comes of a message depends only on the messages before it, and not on how they were grouped.
So replaying the journal after a crash gives what an unbroken run would have.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, make_table, to_arrow, to_text, with_columns
from streamguard.core.errors import DamagedStore, InputError, RowError
from streamguard.core.limits import MAX_SOURCES
from streamguard.core.times import UNITS, parse_time
from streamguard.guard import senders
from streamguard.guard.admission import LIVE, refuse_behind, refuse_behind_folds
from streamguard.guard.ingress import Ingress
from streamguard.guard.senders import MessageTicks, each_tick
from streamguard.store import journal
from streamguard.store.ledger import SourceLedger
from streamguard.ticks import codes
from streamguard.ticks import messages as wire
from streamguard.ticks.batches import values
from streamguard.ticks.column_names import is_stamped
from streamguard.ticks.messages import Answer, Header, JsonTick, Message
from streamguard.ticks.reader import TickReader

_REMEMBERED_RUNS = 16
_BEHIND_ADVICE = (
    "Publish only newer ticks, with a symbol's quotes and trades in one command, or to resume, the "
    "same files in the same order. `streamguard rebuild` takes in older ones"
)
_FOLDS_ADVICE = (
    "Publish all symbols in one command, or stop the guard and run `streamguard ingest --refold`"
)


class Inbox:
    def __init__(self, ingress: Ingress) -> None:
        self._ingress = ingress
        self._reader = TickReader(time_unit="ns")
        # Parcels of one shape wait here, to be converted together.
        self._waiting: list[MessageTicks] = []
        self._only_run: str | None = None  # of files, if all the ticks that wait are its own
        self._heartbeats: list[tuple[Message, int | str, list[str]]] = []
        self.confirmations: dict[str, Answer] = {}  # by run, until the service sends them
        self.awaiting_commit: dict[str, int] = {}  # by run: its last number
        self.last_rejection = ""
        self.clock_offsets: dict[str, int] = {}  # by source: its clock less ours, at arrival

    def accept(self, group: int, messages: list[Message]) -> None:
        """Take messages in their order of arrival, up to and including the journal's `group`."""
        for message in messages:
            try:
                self._take(message)
            except InputError as error:
                self._set_aside(message, error)
        self._convert_waiting()
        heartbeats, self._heartbeats = self._heartbeats, []
        for message, time, symbols in heartbeats:
            try:
                self._ingress.heartbeat(time, symbols)
            except InputError as error:
                self._set_aside(message, error)
        self._ingress.ledger.inbox.journal = group

    def _take(self, message: Message) -> None:
        if message.state == wire.CONNECTION_LOST:
            self._convert_waiting()
            sources = self._ingress.ledger.sources.values()
            self._report_gap({name for s in sources if s.unnumbered for name in s.symbols})
            return
        decoded = wire.decode(message)
        if isinstance(decoded, list):
            ticks = [tick for tick in decoded if tick.heartbeat is None]
            if ticks:
                self._queue(MessageTicks(message, ticks))
            if len(ticks) < len(decoded):
                self._json_heartbeats(message, decoded)
        elif (header := wire.header_of(decoded)) is not None:
            self._published(message, decoded, header)
        elif len(decoded):
            self._queue(MessageTicks(message, decoded))

    def _json_heartbeats(self, message: Message, decoded: list[JsonTick]) -> None:
        self._convert_waiting()
        for beat in decoded:
            if beat.heartbeat is None:
                continue
            source = self._ingress.ledger.sources.get(beat.source or message.topic, SourceLedger())
            symbols = beat.symbols or ([beat.symbol] if beat.symbol else source.symbols)
            # A promise that all was sent says nothing while some of it has not come.
            if beat.source_seq is None or beat.source_seq <= (source.last_seq or 0):
                self._beat(message, parse_time(beat.heartbeat), list(symbols))

    def _beat(self, message: Message, time: int, symbols: list[str]) -> None:
        if time <= message.arrival_time + self._ingress.spec.max_skew:
            self._heartbeats.append((message, time, symbols))

    def _published(self, message: Message, ticks: pa.Table, header: Header) -> None:
        if header.count < len(ticks):
            raise InputError("its publisher's header counts too few ticks")
        source = self._source(header.source)
        source.is_files |= header.from_files
        if header.sent_at is not None and message.state == wire.TIMELY:
            self.clock_offsets[header.source] = header.sent_at - message.arrival_time
        last = source.runs.get(header.run)
        is_known, last = last is not None, last or 0
        missing = header.first - last - 1
        if missing > 0 and (header.oldest <= last + 1 or header.from_files):
            # It sends what it still holds again, and then this batch. Files can be published
            # again, but only while no later tick has moved the clocks.
            attempt = header.attempt if header.oldest <= last + 1 else None
            self._answer(header.run, Answer(last, attempt))
            return
        repeated = min(max(-missing, 0), header.count)
        fresh = ticks.slice(min(repeated, len(ticks)))
        if header.from_files and len(fresh):
            self._refuse_behind(fresh, header, last)
        if header.count and (missing > 0 or not is_known):
            # Either these ticks are gone for good, or the collector has restarted.
            source.lost += missing * is_known
            self._report_gap(source.symbols, missing * is_known)
        source.duplicates += min(repeated, len(ticks))
        if repeated < header.count:
            if header.gap:
                self._report_gap(header.gap)
            if len(fresh):
                self._queue(MessageTicks(message, fresh, header, header.first + repeated))
            last = source.last_seq = header.first + header.count - 1
            source.runs.pop(header.run, None)
            source.runs[header.run] = last
            if len(source.runs) > _REMEMBERED_RUNS:
                del source.runs[next(iter(source.runs))]
        if header.heartbeat is not None and header.first <= last + 1:
            self._beat(message, header.heartbeat, header.symbols)
        if header.commit:
            self.awaiting_commit[header.run] = last
        self._answer(header.run, Answer(last))

    def note_commit(self) -> None:
        """Answer those who asked for the commit that has just been made."""
        awaiting, self.awaiting_commit = self.awaiting_commit, {}
        for run, last in awaiting.items():
            self._answer(run, Answer(last, committed_ticks=self._ingress.ledger.ticks))

    def _answer(self, run: str, answer: Answer) -> None:
        """The latest answer stands for those before it, but must not hide a refusal."""
        if self.confirmations.get(run, Answer(0)).refusal is None:
            self.confirmations[run] = answer

    def _refuse_behind(self, ticks: pa.Table, header: Header, last: int) -> None:
        """A file's old trades would take the clock's time, and count again in that instant."""
        run = header.run
        if self._only_run != run:  # A run is in time order, so its own ticks can be left waiting.
            self._convert_waiting()
            self._ingress.drain()
            self._only_run = run
        # With their starts, files are refused whole, and not when their turn comes.
        starts = [_first_ticks(header)] if header.starts else []
        try:
            for given in [*starts, self._reader.read(ticks)]:
                refuse_behind(self._ingress.ledger, given, _BEHIND_ADVICE)
                refuse_behind_folds(self._ingress.ledger, given, _FOLDS_ADVICE)
        except InputError as error:
            problem = error.problem if isinstance(error, RowError) else str(error)
            self._answer(run, Answer(last, refusal=problem))
            raise InputError(problem) from None

    def _source(self, name: str) -> SourceLedger:
        sources = self._ingress.ledger.sources
        if name not in sources and len(sources) >= MAX_SOURCES:
            raise InputError(f"the store already has the limit of {MAX_SOURCES:,} sources")
        return sources.get(name) or sources.setdefault(name, SourceLedger())

    def _report_gap(self, symbols: Iterable[str], lost: int = 0) -> None:
        self._convert_waiting()
        self._ingress.report_gap(sorted(symbols), lost)

    def _queue(self, given: MessageTicks) -> None:
        if given.header is None or given.header.run != self._only_run:
            self._only_run = None
        if self._waiting and given.shape != self._waiting[0].shape:
            self._convert_waiting()
        self._waiting.append(given)

    def _convert_waiting(self) -> None:
        messages, self._waiting = self._waiting, []
        if messages:
            self._convert(messages)

    def _convert(self, messages: list[MessageTicks]) -> None:
        try:
            ticks = self._ticks_of(messages)
        except InputError as error:
            if len(messages) > 1:  # Until the bad message stands alone.
                self._convert_halves(messages)
                return
            self._set_aside(messages[0].message, error)
            if (header := messages[0].header) is not None:
                self._report_gap(self._source(header.source).symbols, len(messages[0].ticks))
            return
        if new := senders.new_to_their_publisher(self._ingress.ledger.sources, messages, ticks):
            if len(messages) > 1:
                self._convert_halves(messages)
                return
            # A collector may come back under another name, which is a restart all the same.
            others = [s for s in self._ingress.ledger.sources.values() if s.runs and not s.is_files]
            self._report_gap(n for n in new if any(n in s.symbols for s in others))
        self._admit(messages, ticks)

    def _convert_halves(self, messages: list[MessageTicks]) -> None:
        self._convert(messages[: len(messages) // 2])
        self._convert(messages[len(messages) // 2 :])

    def _ticks_of(self, messages: list[MessageTicks]) -> pa.Table:
        arrivals = each_tick(messages, [given.message.arrival_time for given in messages])
        try:
            if isinstance(messages[0].ticks, list):
                plain = wire.json_table([tick for p in messages for tick in p.ticks], arrivals)
            else:
                plain = pa.concat_tables([given.ticks for given in messages])
                if not is_stamped(plain.column_names):
                    plain = plain.append_column("time", to_arrow(arrivals, TIME))
            ticks = self._reader.read(plain)
        except RowError as error:
            raise InputError(f"tick {error.row + 1}: {error.problem}") from None
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"its columns cannot be read: {error}") from None
        _require_nanoseconds(values(ticks, "recv_time"), arrivals)
        self._ingress.check(ticks, LIVE)
        return with_columns(ticks, arrival_time=to_arrow(arrivals, TIME))

    def _admit(self, messages: list[MessageTicks], ticks: pa.Table) -> None:
        unstamped = values(ticks, "recv_time") == values(ticks, "arrival_time")
        if unstamped.any():
            delayed = each_tick(messages, [p.message.state == wire.DELAYED for p in messages])
            reasons = np.where(unstamped & delayed, np.int8(codes.BACKLOG), values(ticks, "reason"))
            ticks = with_columns(ticks, reason=to_arrow(reasons))
        senders.note_senders(self._ingress.ledger.sources, messages, ticks, unstamped)
        self._note_offset(messages[-1], ticks)
        if messages[0].header is not None and "source" not in ticks.column_names:
            starts = np.cumsum([0] + [len(given.ticks) for given in messages[:-1]])
            firsts = np.array([given.first for given in messages]) - starts
            numbers = np.arange(len(ticks)) + each_tick(messages, firsts)
            source = to_text(*senders.senders_of(messages))
            ticks = with_columns(ticks, source=source, source_seq=to_arrow(numbers))
            self._ingress.admit(ticks, LIVE._replace(follows_numbers=False))  # `_published` has.
        else:
            self._ingress.admit(ticks, LIVE)

    def _note_offset(self, last: MessageTicks, ticks: pa.Table) -> None:
        """Without a Publisher's header, a tick's own stamp is the best reading of its clock."""
        offset = int(values(ticks, "recv_time")[-1]) - last.message.arrival_time
        if last.header is None and last.message.state == wire.TIMELY and offset:
            named = ticks["source"][-1].as_py() if "source" in ticks.column_names else None
            if (name := named or last.message.topic) in self._ingress.ledger.sources:
                self.clock_offsets[name] = offset

    def _set_aside(self, message: Message, error: InputError) -> None:
        self._ingress.ledger.inbox.rejected += 1
        self.last_rejection = str(error)[:1000].encode(errors="replace").decode()
        row = {
            "arrival_time": pa.array([message.arrival_time], TIME),
            "topic": [message.topic[:1000]],
            "reason": [self.last_rejection],
            "payload": [message.payload[: wire.KEPT_BYTES]],
        }
        self._ingress.writer.stage("rejected", pa.table(row))


def _first_ticks(header: Header) -> pa.Table:
    symbols, kinds, times = zip(*header.starts, strict=True)
    columns = {"kind": to_arrow(np.array(kinds)), "recv_time": to_arrow(np.array(times), TIME)}
    return make_table(columns | {"symbol": to_text(np.arange(len(kinds)), list(symbols))})


def _require_nanoseconds(times: Array, arrivals: Array) -> None:
    """A time in 1970 that would be today in another unit is surely in that unit."""
    if times.min() < arrivals.min() // 100:
        for unit in ("s", "ms", "us"):
            if (np.abs(times - arrivals // UNITS[unit]) < UNITS["d"] // UNITS[unit]).any():
                raise InputError(
                    f"its time is in {unit}, and an integer time must be in nanoseconds"
                )


def recover(ingress: Ingress) -> None:
    """Take the messages that were acknowledged and not committed before the last stop."""
    inbox = Inbox(ingress)
    waiting: list[Message] = []
    last = ingress.ledger.inbox.journal
    for number, messages in journal.read(ingress.writer.root):
        if number > last + 1:
            raise DamagedStore(f"{ingress.writer.root / journal.FOLDER} has lost group {last + 1}")
        if number > last:
            waiting += messages
            last = number
    if waiting:
        inbox.accept(last, waiting)
