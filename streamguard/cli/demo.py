"""`streamguard demo`: the whole job once, with nothing to set up."""

import shlex
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamguard.cli import options
from streamguard.core.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from streamguard.sources.tick_file import TickFile
    from streamguard.spec.spec import Spec
    from streamguard.ticks.reader import TickReader

_SYMBOLS = ["ACME", "BOLT", "CORE"]
_START, _HOURS, _TICKS_PER_SECOND = "2024-05-01T13:30:00Z", 3.1, 24
_STREAM_SECONDS = 5
_FILES = {
    "quotes.csv": ("bid", "ask", "bid_size", "ask_size"),
    "trades.csv": ("price", "size", "side"),
}
_QUERY = (
    "SELECT fold, cutoff, test_start, train_rows, test_rows FROM folds ORDER BY fold DESC LIMIT 6"
)


@options.reads_files
def demo(
    files: options.MoreFiles = None,
    folder: Annotated[
        Path | None, Option(help="A new folder to work in. The default is ./streamguard-demo.")
    ] = None,
    spec: options.SpecPath = None,
    *,
    reader: "TickReader",
) -> None:
    """Stream a simulated order book, or your files, through a guard, and judge a model on it."""
    from streamguard.cli.store import sql
    from streamguard.cli.verify import verdict_text
    from streamguard.core.times import parse_time
    from streamguard.sources.simulation import simulate
    from streamguard.sources.tick_file import find_files
    from streamguard.spec.spec import DEFAULT_SPEC
    from streamguard.store.reader import Store
    from streamguard.ticks.reader import TickReader
    from streamguard.verify.checks import verify

    chosen, found = options.load_spec(spec), find_files(files or [], reader)
    folder = _new_folder(folder)
    (folder / "spec.toml").write_bytes(
        spec.read_bytes() if spec else DEFAULT_SPEC.lstrip().encode()
    )
    speed, what = None, "your files"
    if not found:
        ticks = simulate(
            _SYMBOLS, parse_time(_START), int(_HOURS * 3600 * _TICKS_PER_SECOND), _TICKS_PER_SECOND
        )
        found = find_files(_as_files(ticks, folder / "ticks"), TickReader())
        speed, what = (
            _HOURS * 3600 / _STREAM_SECONDS,
            f"three simulated hours of {len(_SYMBOLS)} symbols",
        )
    store, exported = folder / "store", folder / "train.parquet"

    print(f"1. Streaming {what} through an MQTT broker into {store}", flush=True)
    _stream(store, found, chosen, speed)
    print(f"\n2. SQL: {_QUERY}\n")
    sql(store, _QUERY)
    opened = Store(store)
    train = opened.fold().train if opened.status()["folds"] else opened.training_set()
    train.export(exported)
    print(
        f"\n3. Exported {exported}: {len(train):,} rows known at {train.claims.cutoff}.\n"
        "   Their labels overlap, so they are worth "
        f"{train.effective_sample_size:,.0f} independent ones.\n"
        "\n4. Verifying it: hashes, the rules in plain SQL, and a replay of the past alone\n",
        flush=True,
    )
    verdict = verify(store, exported, replay=True)
    print(verdict_text(verdict))
    if not verdict.ok:
        raise SystemExit(1)
    print("\n5. Evaluating a model: the leakage gap, and a verdict\n", flush=True)
    _evaluate(store, folder / "report.html")
    store_name, spec_name = shlex.quote(str(store)), shlex.quote(str(folder / "spec.toml"))
    print(
        "\nTry next:\n"
        f"  streamguard status {store_name}\n"
        f'  streamguard sql {store_name} "FROM training_set() LIMIT 5"\n'
        f"  streamguard ingest my-store YOUR_TICKS.csv --spec {spec_name}\n"
        "  streamguard run live-store --broker embedded --on-retrain 'streamguard retrain'"
    )


def _as_files(ticks: "pa.Table", folder: Path) -> list[Path]:
    """The two files that the README's commands take."""
    from pyarrow import csv

    folder.mkdir()
    for name, columns in _FILES.items():
        csv.write_csv(ticks.select(["time", "symbol", *columns]).drop_null(), folder / name)
    return [folder / name for name in _FILES]


def _evaluate(store: Path, report: Path) -> None:
    from streamguard.cli.output import progress_bar
    from streamguard.evaluation import require_ml_extra
    from streamguard.evaluation.findings_text import leakage_gap

    try:
        require_ml_extra("The report")
        from streamguard.evaluation.evaluate import evaluate

        with progress_bar("fitting") as progress:
            result = evaluate(store, cpcv=(4, 2), progress=progress)
    except InputError as error:
        print(f"Skipped: {error}")
        return
    result.save_report(report)
    print(
        f"{leakage_gap(result.findings)}\n\n"
        f"Verdict: {result.verdict.upper()}. {result.decision.headline}"
    )
    print(f"The reasons and the charts are in {report}")


def _new_folder(chosen: Path | None) -> Path:
    names = (Path(f"streamguard-demo{f'-{n}' if n > 1 else ''}") for n in count(1))
    folder = chosen or next(name for name in names if not name.exists())
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _stream(store: Path, files: "list[TickFile]", spec: "Spec | None", speed: float | None) -> None:
    import time
    from concurrent.futures import ThreadPoolExecutor

    from streamguard.core.times import format_time, parse_time
    from streamguard.live.embedded import embedded_broker
    from streamguard.live.publish_files import publish
    from streamguard.live.service import Service, Settings
    from streamguard.store.reader import Store

    def show_folds(shown: int) -> int:
        folds = Store(store).folds()
        for fold in folds[shown:]:
            cutoff = format_time(parse_time(fold.cutoff))
            print(
                f"   fold {fold.number} cleared: {fold.train_rows:,} rows known at {cutoff}",
                flush=True,
            )
        return len(folds)

    with embedded_broker(0) as broker, ThreadPoolExecutor(2) as pool:
        service = Service(
            Settings(
                store,
                broker,
                spec,
                retrain_topic="",
                features_topic="",
                commit_seconds=0.3,
                mqtt5=False,
            )
        )
        running, shown = pool.submit(service.run), 0
        try:
            while not service.ready.wait(0.1) and not running.done():
                pass
            if not running.done():
                publishing = pool.submit(publish, files, broker, speed)
                while not (publishing.done() or running.done()):
                    time.sleep(0.3)
                    shown = show_folds(shown)
                publishing.result()
        finally:
            service.stop()
            running.result()
    show_folds(shown)
