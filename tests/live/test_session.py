"""Topics, client ids and what a guard leaves behind."""

import asyncio
import shutil
import socket

import pytest
from servers import InProcess
from support import SPEC, eventually, query, quote, steady

import streamguard as sg
from streamguard.live.broker import Broker
from streamguard.live.service import Settings
from streamguard.store import journal
from streamguard.store.head import read_head


def client_id(store):
    return read_head(store).ledger().handover.client_id


def test_a_restart_with_another_topic_takes_only_that_topic(path, broker, started):
    started(InProcess(path, broker.url, topic="feeds/#")).ready().stop()
    broker.send(quote(0, 100, "QUEUED"), topic="feeds/theirs")
    guard = started(InProcess(path, broker.url, topic="feeds/ours/#")).ready()
    broker.send(quote(1, 100, "FOREIGN"), topic="feeds/theirs")
    broker.send(quote(1, 100), quote(2, 100, "LAST"), topic="feeds/ours/a")
    guard.until(lambda: query(path, "FROM quotes WHERE symbol = 'LAST'")).stop()
    assert [row["symbol"] for row in query(path, "FROM quotes ORDER BY time")] == ["X", "LAST"]


def test_a_shared_subscription_is_refused(path):
    with pytest.raises(sg.InputError, match="shared subscription"):
        Settings(path, Broker("127.0.0.1", 1), topic="$share/desk/ticks/#")


@pytest.mark.parametrize("case", ["same machine", "another machine", "the copy starts first"])
def test_a_copy_takes_a_client_id_of_its_own(
    path, tmp_path, broker, started, caplog, monkeypatch, case
):
    started(InProcess(path, broker.url)).ready().stop()
    copy, first_id = shutil.copytree(path, tmp_path / "copy", symlinks=True), client_id(path)
    if case != "same machine":  # There the original's folder cannot be seen.
        monkeypatch.setattr("streamguard.live.session._has_session", lambda *_: False)
    order = (copy, path) if case == "the copy starts first" else (path, copy)
    guards = [started(InProcess(store, broker.url)).ready() for store in order]
    eventually(lambda: client_id(copy) != first_id)
    for guard in guards:
        guard.ready()
    broker.send(*steady(0, 10))
    for guard in guards:
        guard.until_ticks(20).stop()
    assert client_id(path) == first_id and "cop" in caplog.text


def test_a_store_that_has_moved_keeps_its_session(path, tmp_path, broker, started, monkeypatch):
    started(InProcess(path, broker.url)).ready().stop()
    broker.send(quote(0, 100))
    monkeypatch.setattr(socket, "gethostname", lambda: "a new container")
    started(InProcess(path.rename(tmp_path / "moved"), broker.url)).ready().until_ticks(1).stop()


def test_a_chosen_client_id_that_is_in_use_is_refused(path, tmp_path, broker, started):
    first = started(InProcess(path, broker.url, client_id="desk")).ready()
    with pytest.raises(sg.InputError, match="another guard is running with the client id desk"):
        started(InProcess(tmp_path / "other", broker.url, client_id="desk")).ready()
    assert first.service.reconnections == 0


async def test_a_consumer_gets_one_stores_rows(path, tmp_path, broker, started, caplog):
    other = SPEC | {"features": {"theirs": {"kind": "spread"}}}
    started(InProcess(path, broker.url)).ready()
    started(InProcess(tmp_path / "other", broker.url, other, client_id="other")).ready()

    async def stores(**choice):
        names = []
        async for row in sg.live_features(broker.url, **choice):
            names.append(row["store"])
            if len(names) == 30:
                return set(names)

    listening = asyncio.gather(stores(store=path), stores(store="other"), stores())
    for second in range(0, 10_000, 5):
        await asyncio.to_thread(broker.send, steady(second, second + 5))
        if (await asyncio.wait([listening], timeout=0.05))[0]:
            break
    ours, theirs, either = listening.result()
    assert (ours, theirs, len(either)) == ({client_id(path)}, {"other"}, 1)
    assert "also serves rows" in caplog.text


def test_a_clean_stop_leaves_only_what_tells_a_redelivery(path, broker, started):
    guard = started(InProcess(path, broker.url)).ready()
    broker.send(steady(0, 1000))
    guard.until_ticks(2000).stop()
    assert sum(file.stat().st_size for file in (path / "journal").iterdir()) < 100
    assert journal.checksums(path).keys() - {0}
