"""The project's own promises: its layers, its docs, and the stores that it has written."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import chain

import pyarrow.csv as arrow_csv
import pytest
from support import ROOT, START, S, query, steady

import streamguard as sg
from streamguard.sources.simulation import simulate
from streamguard.spec.spec import FEATURE_KINDS

PACKAGE = ROOT / "streamguard"


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_by(path):
    """Every dotted name that a file imports, also inside functions and for type checking."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, path
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_graph():
    paths = {name_of(path): path for path in PACKAGE.glob("*/**/*.py")}
    return {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported_by(path)}
        & paths.keys()
        for module, path in paths.items()
    }


def test_each_package_imports_only_from_those_above_it_in_the_docs():
    table = (ROOT / "docs/architecture.md").read_text().partition("| Package |")[2].split("\n\n")[0]
    layers = re.findall(r"(?m)^\| `(\w+)/` \|", table)
    assert sorted(layers) == sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))
    assert sorted(path.name for path in PACKAGE.glob("*.py")) == ["__init__.py", "__main__.py"]
    upward = [
        f"{module} imports {other}"
        for module, others in module_graph().items()
        for other in others
        if layers.index(other.split(".")[1]) > layers.index(module.split(".")[1])
    ]
    assert upward == []


def test_no_modules_import_each_other():
    graphlib.TopologicalSorter(module_graph()).prepare()  # It raises on a cycle, and names it.


def test_no_two_classes_share_a_name():
    found = [re.findall(r"(?m)^class (\w+)", path.read_text()) for path in PACKAGE.rglob("*.py")]
    assert [name for name, count in Counter(chain(*found)).items() if count > 1] == []


def test_tests_mirror_the_packages_and_import_no_other_test():
    for path in ROOT.glob("tests/*/test_*.py"):
        assert (PACKAGE / path.parent.name).is_dir(), path
    for path in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("scripts/**/*.py")]:
        assert [name for name in imported_by(path) if name.startswith("test_")] == [], path


def test_no_message_outside_the_command_line_spells_a_flag():
    """`core.errors.option` does that, for callers who are in a command."""
    spelled = []
    for path in PACKAGE.glob("*/**/*.py"):
        tree = ast.parse(path.read_text())
        exempt = {id(n.value) for n in ast.walk(tree) if isinstance(n, ast.Expr)}  # docstrings
        for node in ast.walk(tree):
            is_whole_command = isinstance(node, ast.JoinedStr | ast.Constant) and re.search(
                r"streamguard \w+", ast.unparse(node)
            )
            if is_whole_command or (isinstance(node, ast.keyword) and node.arg == "flag"):
                exempt |= set(map(id, ast.walk(node)))
            elif isinstance(node, ast.Constant) and id(node) not in exempt:
                spelled += [(path, flag) for flag in re.findall(r"--[a-z-]+", str(node.value))]
    # `ingest/files.py` spells the options of the `streamguard rebuild` command that it advises.
    outside = [flag for path, flag in spelled if path.parent.name != "cli"]
    assert outside in ([], ["--column"]), spelled


def test_the_guards_public_methods_are_those_in_the_docs():
    documented = set(re.findall(r"\bguard\.(\w+)\(", (ROOT / "docs/usage.md").read_text()))
    assert {name for name in dir(sg.Guard) if not name.startswith("_")} == documented


def test_a_package_never_hides_the_function_of_its_name():
    names = ("ingest", "verify", "audit")
    program = "; ".join(f"import streamguard.{name}" for name in names)
    program += f"; assert all(callable(getattr(streamguard, name)) for name in {names})"
    subprocess.run([sys.executable, "-c", program], check=True)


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
