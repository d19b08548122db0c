"""Journalled messages into the guard: each tick once, and each loss on record.

What comes of a message depends only on the messages before it, and not on how they were grouped.
So replaying the journal after a crash gives what an unbroken run would have.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from streamguard.core.arrow import TIME, Array, make_table, to_arrow, to_text, with_columns
from streamguard.core.errors import InputError, RowError
from streamguard.core.limits import MAX_MESSAGE_TICKS, MAX_SOURCES
from streamguard.core.times import UNITS, parse_time
from streamguard.guard import admission
from streamguard.guard.admission import LIVE, LIVE_PREPARED
from streamguard.guard.ingress import Ingress
from streamguard.guard.senders import (
    MessageTicks,
    Senders,
    each_tick,
    named,
    topic_name,
    topic_slot,
)
from streamguard.guard.sequence_numbers import COLLECTOR, MESSAGE, most_losses
from streamguard.guard.standby import Collectors
from streamguard.store.ledger import SourceLedger
from streamguard.ticks import codes
from streamguard.ticks import messages as wire
from streamguard.ticks.batches import symbols_in, values
from streamguard.ticks.column_names import is_stamped
from streamguard.ticks.messages import Answer, Header, JsonTick, Message
from streamguard.ticks.prices import price_source
from streamguard.ticks.reader import TickReader

_REMEMBERED_RUNS = 16
_BYTES_AT_ONCE = 64 << 20  # of decoded messages, before the engine takes them
_SNAPSHOTS_AT_ONCE = 25  # so that an answer stays small
_BEHIND_ADVICE = (
    "Publish only newer ticks, with a symbol's quotes and trades in one command, or to resume, the "
    "same files in the same order. `streamguard rebuild` takes in older ones"
)
_FOLDS_ADVICE = (
    "Publish all symbols in one command, or stop the guard and run `streamguard ingest --refold`"
)


class Inbox:
    def __init__(self, ingress: Ingress) -> None:
        self.ingress, self._ledger = ingress, ingress.ledger
        self._collectors = Collectors(self._ledger)
        # Messages of one shape wait here, to be converted together.
        self._waiting: list[MessageTicks] = []
        self._decoded_bytes = 0
        self._only_run: str | None = None  # of files, if all the ticks that wait are its own
        self._fault: Exception | None = None
        self.confirmations: dict[str, Answer] = {}  # by run, until `answers` gives them out
        self._names: dict[str, str] = {}  # of those runs' collectors
        self.awaiting_commit: dict[str, int] = {}  # by run: its last number
        self.last_rejection = ""
        self.clock_offsets: dict[str, int] = {}  # by source: its clock less ours, at arrival

    def accept(self, group: int, messages: list[Message], fault: Exception | None = None) -> None:
        """Take messages in their order of arrival, up to and including the journal's `group`.

        With a `fault`, which the engine has met in them before, their ticks are set aside.
        """
        self._fault = fault
        for message in messages:
            try:
                self._take(message)
            except InputError as error:
                self._convert_waiting()
                self._set_aside(message, error)
                self._note_unread(message)
            if self._decoded_bytes > _BYTES_AT_ONCE:
                self._convert_waiting()
                self.ingress.drain()
                self._decoded_bytes = 0
        self._convert_waiting()
        self._ledger.inbox.journal = group

    def answers(self) -> dict[str, Answer]:
        """What to tell each Publisher's run now, with the books that it should send whole."""
        answers, names, self.confirmations, self._names = self.confirmations, self._names, {}, {}
        broken = sorted(self.ingress.broken_books)
        for run, name in names.items():
            own = [s for s in broken if self._collectors.active_for(s, codes.QUOTE) == name]
            if own and run in answers:
                # They take turns, so that those which cannot be had do not hold up the rest.
                first = self._ledger.inbox.journal * _SNAPSHOTS_AT_ONCE % len(own)
                answers[run].snapshots = (own[first:] + own[:first])[:_SNAPSHOTS_AT_ONCE]
        return answers

    def note_commit(self) -> None:
        """Answer those who asked for the commit that has just been made."""
        awaiting, self.awaiting_commit = self.awaiting_commit, {}
        for run, last in awaiting.items():
            self._answer(run, Answer(last, committed_ticks=self._ledger.ticks))

    def _take(self, message: Message) -> None:
        if message.state in (wire.CONNECTION_LOST, wire.JOURNAL_DAMAGED):
            self._note_loss(message)
            return
        try:
            decoded, size = wire.decode(message)
            header = None if isinstance(decoded, list) else wire.header_of(decoded)
        except Exception as error:
            raise _unreadable(error) from None
        self._decoded_bytes += size
        if header is not None:
            self._published(message, decoded, header)
            return
        is_json = isinstance(decoded, list)
        ticks = [tick for tick in decoded if tick.heartbeat is None] if is_json else decoded
        if len(ticks):
            self._queue(MessageTicks(message, ticks))
        if len(ticks) < len(decoded):
            for beat in (tick for tick in decoded if tick.heartbeat is not None):
                self._json_heartbeat(message, beat)

    def _note_loss(self, message: Message) -> None:
        """Numbers will show what their sources have lost. The others may have lost anything."""
        self._convert_waiting()
        self._collectors.excuse(message.arrival_time)
        exposed: set[str] = set()
        for name, source in self._ledger.sources.items():
            if source.unnumbered:
                exposed.update(self._collectors.relied_on(name, source.symbols))
        self._report_gap(message, exposed)
        if message.state == wire.JOURNAL_DAMAGED:
            raise InputError("the journal was damaged here, and messages in it are lost")

    def _note_unread(self, message: Message) -> None:
        """No hole in numbers will show this loss, if its source has none."""
        sources, slot, claims = self._ledger.sources, topic_slot(message), wire.claims(message)
        on_topic = [name for name, source in sources.items() if slot in source.topics]
        exposed: set[str] = set()
        for claimed, symbol in {(None, None)} if claims is None else set(claims):
            if symbol is not None and symbol in self._ledger.symbols:
                self.ingress.heard.add(symbol)
            for name in [claimed] if claimed in sources else on_topic:
                if sources[name].unnumbered:
                    own = sources[name].symbols
                    if symbol in own or symbol not in self._ledger.symbols:
                        lost = [symbol] if symbol in own else own
                        exposed.update(self._collectors.relied_on(name, lost))
        self._report_gap(message, exposed)

    def _json_heartbeat(self, message: Message, beat: JsonTick) -> None:
        self._convert_waiting()
        name, time = beat.source or topic_name(message), parse_time(beat.heartbeat)
        source = self._ledger.sources.get(name, SourceLedger())
        symbols = beat.symbols or ([beat.symbol] if beat.symbol else sorted(source.symbols))
        if name in self._collectors:
            self._collectors.hear(name, _sent_at(message, time))
        # A promise that all was sent says nothing while some of it has not come.
        if beat.source_seq is None or beat.source_seq <= (source.last_seq or 0):
            # On a topic that has no ticks, a heartbeat with no name speaks for whoever has them.
            self._beat(
                message, name if beat.source or name in self._collectors else None, time, symbols
            )

    def _beat(self, message: Message, name: str | None, time: int, symbols: list[str]) -> None:
        kind, active_for = price_source(self.ingress.spec).kind, self._collectors.active_for
        if time <= message.arrival_time + self.ingress.spec.max_skew:
            own = [s for s in symbols if name is None or active_for(s, kind) in (None, name)]
            self.ingress.heartbeat(time, own, message.arrival_time)

    def _published(self, message: Message, ticks: pa.Table, header: Header) -> None:
        if header.count < len(ticks):
            raise InputError("its publisher's header counts too few ticks")
        source, run = self._source(header.source), header.run
        source.is_files |= header.from_files
        if header.sent_at is not None and message.state == wire.TIMELY:
            self.clock_offsets[header.source] = header.sent_at - message.arrival_time
        is_known, last = run in source.runs, source.runs.get(run, 0)
        # An older run that goes on beside the latest is a second collector under the same name.
        is_older = is_known and run != next(reversed(source.runs))
        name = self._names[run] = self._collectors.known(header.source + f"/{run}" * is_older)
        missing = header.first - last - 1
        repeated = min(max(-missing, 0), header.count)
        fresh = ticks.slice(min(repeated, len(ticks)))
        given = MessageTicks(message, fresh, header, header.first + repeated, name)
        must_wait = missing > 0 and (header.oldest < header.first or header.from_files)
        if must_wait or len(fresh) == 0:
            self._convert_waiting()
            if is_known and not source.is_files:
                self._collectors.hear(name, _sent_at(message, header.sent_at))
        if must_wait:
            # It sends what it still holds again, and then this batch. Files can be published
            # again, but only while no later tick has moved the clocks.
            is_hopeless = header.from_files and header.oldest > last + 1
            self._answer(run, Answer(last, None if is_hopeless else header.attempt))
            return
        if repeated < header.count:
            if header.from_files:
                self._refuse_behind(fresh, header, last)
            if missing > 0 or not is_known:
                # Either these ticks are gone for good, or the collector has restarted.
                source.lost += missing * is_known
                self._interrupt(given, None, missing * is_known)
            if header.gap:
                self._interrupt(given, header.gap)
            if len(fresh):
                self._queue(given)
            last = source.last_seq = source.runs[run] = header.first + header.count - 1
            if len(source.runs) > _REMEMBERED_RUNS:
                del source.runs[next(iter(source.runs))]
        source.duplicates += min(repeated, len(ticks))
        if header.commit:
            self.awaiting_commit[run] = last
        self._answer(run, Answer(last))
        if header.heartbeat is not None and header.first <= last + 1:
            self._convert_waiting()
            self._beat(message, name, header.heartbeat, header.symbols)
        if header.closing and is_known:
            self._convert_waiting()
            time = _sent_at(message, header.sent_at)
            self._report_gap(message, self._collectors.step_down(name, source.symbols, time))

    def _interrupt(self, given: MessageTicks, symbols: list[str] | None, lost: int = 0) -> None:
        """A Publisher has missed ticks, of these symbols or of all. A standby's cost nothing."""
        assert given.header is not None
        self._convert_waiting()
        source = self._source(given.header.source)
        names = sorted(source.symbols) if symbols is None else symbols
        if not source.is_files:
            # One that names a symbol which it has never sent speaks for whoever does send it.
            others = [symbol for symbol in names if symbol not in source.symbols]
            exposed = self._collectors.relied_on(given.collector, names) + others
            time = _sent_at(given.message, given.header.sent_at)
            self._collectors.step_down(given.collector, names, time)
            names = exposed
        self._report_gap(given.message, names, lost)

    def _report_gap(self, message: Message, symbols: Iterable[str], lost: int = 0) -> None:
        self.ingress.report_gap(sorted(symbols), lost, message.arrival_time)

    def _answer(self, run: str, answer: Answer) -> None:
        """The latest answer stands for those before it, but must not hide a refusal."""
        if self.confirmations.get(run, Answer(0)).refusal is None:
            self.confirmations[run] = answer

    def _refuse_behind(self, ticks: pa.Table, header: Header, last: int) -> None:
        """A file's old trades would take the clock's time, and count again in that instant."""
        run = header.run
        if self._only_run != run:  # A run is in time order, so its own ticks can be left waiting.
            self._convert_waiting()
            self.ingress.drain()
            self._only_run = run
        try:
            with _reading():
                # With their starts, files are refused whole, and not when their turn comes.
                for given in filter(len, (header.starts, ticks)):
                    read = _new_reader().read(given) if given is ticks else _first_ticks(header)
                    admission.refuse_behind(self._ledger, read, _BEHIND_ADVICE)
                    admission.refuse_behind_folds(self._ledger, read, _FOLDS_ADVICE)
        except InputError as error:
            problem = error.problem if isinstance(error, RowError) else str(error)
            self._answer(run, Answer(last, refusal=problem))
            raise InputError(problem) from None

    def _source(self, name: str) -> SourceLedger:
        sources = self._ledger.sources
        if name not in sources and len(sources) >= MAX_SOURCES:
            raise InputError(f"the store already has the limit of {MAX_SOURCES:,} sources")
        return sources.get(name) or sources.setdefault(name, SourceLedger())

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
        """Admit messages together where that gives what each would give alone."""
        try:
            with _reading():
                if self._fault is not None:
                    raise self._fault
                ticks, venues = _ticks_of(messages)
                if len(messages) == 1:  # Rows of levels make fewer ticks.
                    messages = [messages[0]._replace(ticks=ticks)]
                senders = Senders(messages, ticks)
            if (losses := most_losses(ticks, self._ledger.sources)) > MAX_MESSAGE_TICKS:
                raise InputError(
                    f"its breaks in source_seq would make over {MAX_MESSAGE_TICKS:,} gaps"
                )
            self.ingress.check(ticks, LIVE)
            self._require_same_venues(venues)
            order_matters = losses and not senders.are_known(self._ledger.sources)
            if len(messages) == 1 or not (order_matters or admission.twins(self._ledger, ticks)):
                problem = None
            else:
                problem = InputError("they must be taken one by one")
        except InputError as error:
            problem = error
        if problem is None:
            self._ledger.inbox.venues |= venues
            self._admit(messages, ticks, senders)
        elif len(messages) > 1:  # Until the one in question stands alone.
            self._convert(messages[: len(messages) // 2])
            self._convert(messages[len(messages) // 2 :])
        else:
            self._set_aside(messages[0].message, problem)
            if messages[0].header is not None:
                self._interrupt(messages[0], None, len(messages[0].ticks))
            else:
                self._note_unread(messages[0].message)

    def _require_same_venues(self, venues: dict[str, str]) -> None:
        for symbol, venue in venues.items():
            if (known := self._ledger.inbox.venues.get(symbol, venue)) != venue:
                raise InputError(
                    f"the quotes of {symbol!r} are from {known!r}, and this one is from {venue!r}. "
                    "As one book they would jump between venues. Give each venue its own symbol, "
                    "or leave the venue out if each quote is already the best over all"
                )

    def _admit(self, messages: list[MessageTicks], ticks: pa.Table, senders: Senders) -> None:
        header, stamps = messages[0].header, values(ticks, "recv_time")
        unstamped = stamps == values(ticks, "arrival_time")
        if unstamped.any():
            delayed = each_tick(messages, [p.message.state == wire.DELAYED for p in messages])
            reasons = np.where(unstamped & delayed, np.int8(codes.BACKLOG), values(ticks, "reason"))
            ticks = with_columns(ticks, reason=to_arrow(reasons))
        senders.note(self._ledger.sources, unstamped)
        is_price = values(ticks, "kind") == price_source(self.ingress.spec).kind
        self.ingress.heard.update(symbols_in(ticks.select(["symbol"]).filter(to_arrow(is_price))))
        ends, way = np.cumsum([len(given.ticks) for given in messages]), LIVE
        collectors = senders.owners, senders.names
        if header is None:
            self._note_offset(messages[-1].message, senders.names[senders.owners[-1]], stamps[-1])
            sent = stamps[ends - 1].tolist()
        else:
            collectors = named(messages, [given.collector for given in messages])
            sent = [given.header and given.header.sent_at for given in messages]
        if header is not None and "source" not in ticks.column_names:
            firsts = np.array([given.first + len(given.ticks) for given in messages]) - ends
            numbers = to_arrow(np.arange(len(ticks)) + each_tick(messages, firsts))
            source = to_text(senders.owners, senders.names)
            ticks = with_columns(ticks, source=source, source_seq=numbers)
            way = LIVE._replace(follows_numbers=False)  # `_published` has.
        positions = to_arrow(each_tick(messages, np.arange(len(messages))))
        ticks = with_columns(ticks, **{COLLECTOR: to_text(*collectors), MESSAGE: positions})
        ticks = admission.prepared(ticks, way, self.ingress.spec, self._ledger.sources)
        if len(ticks) and not (header and header.from_files):
            times = list(map(_sent_at, (given.message for given in messages), sent))
            ticks = self._collectors.mark(ticks, times)
        self.ingress.admit(ticks.drop_columns([COLLECTOR, MESSAGE]), LIVE_PREPARED)

    def _note_offset(self, message: Message, source: str, stamp: int) -> None:
        """Without a Publisher's header, a tick's own stamp is the best reading of its clock."""
        offset = int(stamp) - message.arrival_time
        if offset and message.state == wire.TIMELY and source in self._ledger.sources:
            self.clock_offsets[source] = offset

    def _set_aside(self, message: Message, error: InputError) -> None:
        self._ledger.inbox.rejected += 1
        self.last_rejection = str(error)[:1000].encode(errors="replace").decode()
        row = {
            "arrival_time": pa.array([message.arrival_time], TIME),
            "topic": [message.topic[:1000]],
            "reason": [self.last_rejection],
            "payload": [message.payload[: wire.KEPT_BYTES]],
        }
        self.ingress.writer.stage("rejected", pa.table(row))


def _sent_at(message: Message, stamp: int | None) -> int:
    """A backlog arrives all at once, so only its senders' clocks show who fell silent in it."""
    if stamp is None or message.state != wire.DELAYED:
        return message.arrival_time
    return min(stamp, message.arrival_time)


def _unreadable(error: Exception) -> InputError:
    return error if isinstance(error, InputError) else InputError(f"it cannot be taken: {error!r}")


@contextmanager
def _reading() -> Iterator[None]:
    """For steps that change nothing. Whatever they raise is the fault of the message."""
    try:
        yield
    except Exception as error:
        raise _unreadable(error) from None


def _new_reader() -> TickReader:
    # A new reader, since one learns how times are written, and would forget that at a restart.
    return TickReader(time_unit="ns")


def _ticks_of(messages: list[MessageTicks]) -> tuple[pa.Table, dict[str, str]]:
    """The ticks, and the venue of each symbol whose quotes name one."""
    reader = _new_reader()
    arrivals = each_tick(messages, [given.message.arrival_time for given in messages])
    try:
        if isinstance(messages[0].ticks, list):
            plain = wire.json_table([tick for given in messages for tick in given.ticks], arrivals)
        else:
            plain = pa.concat_tables([given.ticks for given in messages])
            if not is_stamped(plain.column_names):
                plain = plain.append_column("time", to_arrow(arrivals, TIME))
        ticks = reader.read(plain)
    except RowError as error:
        raise InputError(f"tick {error.row + 1}: {error.problem}") from None
    if len(ticks) != len(plain):
        if len(messages) > 1:
            raise InputError("rows of different messages must not make one tick")
        arrivals = np.full(len(ticks), arrivals[0])
    times = values(ticks, "recv_time")
    _require_nanoseconds(times, arrivals)
    if (
        "factor" in ticks.column_names
        and codes.ADJUSTMENT in values(ticks, "kind")[times == arrivals]
    ):
        raise InputError("an adjustment needs 'time', from which its factor applies")
    venues = {symbol: venue for symbol, venue in reader.venue_of.items() if venue}
    return with_columns(ticks, arrival_time=to_arrow(arrivals, TIME)), venues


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
