"""The project's own promises: its layers, its docs, and the stores that it has written."""

import ast
import re
import shutil
import subprocess
import sys

import pyarrow.csv as arrow_csv
import pytest
from support import ROOT, START, S, query, steady

import streamguard as sg
from streamguard.sources.simulation import simulate
from streamguard.spec import FEATURE_KINDS

# A module may import from its own layer and from those above it in this list.
LAYERS = [
    "errors limits codes text times columns casting user_code",
    "spec custom ledger stamps stamp_shapes tick_fields headers book_messages hours workers",
    "external ticks plain sequencing",
    "engine sources surveying",
    "validation",
    "store",
    "admission completing recording recovery folding parcels intake guard",
    "overlap distributing ingesting rebuilding",
    "proof",
    "evaluation",
    "live",
    "cli __main__",
]


def test_imports_point_one_way():
    rank = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    wrong = []
    for path in (ROOT / "streamguard").rglob("*.py"):
        own = path.relative_to(ROOT / "streamguard").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("streamguard"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    if name != "__version__" and rank[name] > rank[own]:
                        wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert wrong == []


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder in which the README's commands have been run."""
    folder, ticks = (
        tmp_path_factory.mktemp("desk"),
        simulate(["ACME", "BOLT"], START + 1800 * S, 40_000, 4),
    )
    for name, columns in (("quotes", "bid ask bid_size ask_size"), ("trades", "price size")):
        part = ticks.select(["time", "symbol", *columns.split()]).drop_null()
        arrow_csv.write_csv(part, folder / f"{name}.csv")
    [commands] = [block for block in blocks("README.md", "sh") if "streamguard ingest" in block]
    define = f'streamguard() {{ "{sys.executable}" -m streamguard "$@"; }}\n'
    done = subprocess.run(
        ["sh", "-ec", define + commands], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0 and "verified" in done.stdout, done.stderr
    return folder


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/usage.md",
        "docs/sql.md",
        "docs/spec.md",
        "docs/features.md",
        "docs/mlfinlab.md",
    ],
)
def test_the_examples_run(desk, monkeypatch, page):
    monkeypatch.chdir(desk)
    examples = blocks(page, "python")
    if examples:
        # From a file, since a custom feature's source must be readable.
        (desk / "features.py").write_text("\n".join(examples))
        subprocess.run([sys.executable, "features.py"], check=True, capture_output=True)
    statements = [
        text for block in blocks(page, "sql") for text in block.split(";") if text.strip()
    ]
    results = [sg.open("store").sql(text) for text in statements]
    specs = [sg.Spec.parse(block) for block in blocks(page, "toml")]
    assert examples or results or specs


def test_the_docs_cover_the_spec_and_their_links_lead_somewhere():
    assert sg.Spec.parse(blocks("docs/spec.md", "toml")[0]) == sg.Spec.default()
    text = (ROOT / "docs/spec.md").read_text()
    assert [kind for kind in FEATURE_KINDS if f"`{kind}`" not in text] == []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page


@pytest.mark.parametrize(
    "kept", sorted(ROOT.glob("tests/stores/format-*")), ids=lambda path: path.name
)
def test_a_store_of_each_format_opens_whole_and_takes_more_ticks(path, kept):
    shutil.copytree(kept / "store", path)
    assert sg.verify(path, kept / "fold-1.parquet", replay=True, stops=None).faults == []
    assert sg.open(path).status()["ticks"] == 140
    with sg.Guard(path) as guard:  # Its journal holds 20 more.
        guard.push(steady(80, 100))
    assert (len(query(path, "FROM quotes")), len(query(path, "FROM samples"))) == (200, 92)
    assert next(iter(sg.open(path).retrains("model"))).number == 2
    assert sg.verify(path, replay=True).faults == []
