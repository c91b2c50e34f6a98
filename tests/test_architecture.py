"""The architecture page is true: its examples work, and the rules that import-linter cannot see hold."""

import ast
import re
import shutil
import textwrap
import tomllib
from collections import Counter

import pytest

from retrytrap import providers
from retrytrap.config.schema import AuditSettings, Config
from retrytrap.judge import rules
from retrytrap.model.faults import FAULTS
from retrytrap.providers.answers import CommitState
from retrytrap.providers.operations import Operation
from retrytrap.providers.plain_http import PlainHttp
from retrytrap.report import remarks
from retrytrap.report.remarks.words import Words
from tests.support.command import ROOT, judged, kinds, scripted
from tests.support.judging import audit, judge
from tests.support.proxy import SEED
from tests.support.recordings import lost, made, ok, post, recording, refund

PACKAGE = ROOT / "proxy" / "retrytrap"
PAGE = (ROOT / "docs" / "architecture.md").read_text()
RULE, WORDS, PROVIDER, FAULT = re.findall(r"(?ms)^```py\n(.*?)^```", PAGE)
GENERIC = ("faults", "history", "judge", "pipeline", "replay", "search")


def nodes(*folders):
    for folder in folders:
        for path in (PACKAGE / folder).rglob("*.py"):
            if "files" not in path.parts:  # the shims, which run in the agent
                name = str(path.relative_to(PACKAGE))
                yield from ((name, node) for node in ast.walk(ast.parse(path.read_text())))


def words(node):
    """The names in a node, and text that is not a sentence."""
    found = [getattr(node, field, None) for field in ("id", "attr", "name", "arg", "value")]
    return [word for word in found if isinstance(word, str) and " " not in word]


def test_the_example_provider_is_audited_as_it_says(monkeypatch):
    names = {"PlainHttp": PlainHttp, "Operation": Operation, "CommitState": CommitState}
    exec(PROVIDER, names)

    def found(second):
        write = post("/cards", {"cents": 500}, host="gifts.example")
        steps = (write, lost(ok({"id": "a"}), 502)), (write, ok(second))
        findings = audit([recording(*steps)], providers.Providers(), AuditSettings()).findings
        return [(each.kind, each.operation, each.excess and each.excess.amount) for each in findings]

    assert found({"id": "b"}) == [("duplicate", "unclassified", None)]
    monkeypatch.setattr(providers, "BUILT_IN", [*providers.BUILT_IN, names["GiftCards"]()])
    assert found({"id": "b"}) == [("duplicate", "gift", 500)]
    assert found({"ok": False}) == [("risk", "gift", 0)]


@pytest.mark.slow
def test_the_example_fault_needs_only_its_row(here):
    table = shutil.copytree(PACKAGE, here / "changed" / "retrytrap") / "model" / "faults.py"
    opening = "FAULTS: dict[str, Behaviour] = {\n"
    table.write_text(table.read_text().replace(opening, opening + textwrap.indent(FAULT, "    ")))
    env = {"PYTHONPATH": str(here / "changed")}
    (here / "seed.yaml").write_text(SEED)
    blind = ["--", *scripted("blind")]

    search = judged("explore", "seed.yaml", "--only", "hang-reset", *blind, env=env)
    [failure] = search["exploration"]["failures"]
    assert "kind: hang-reset" in (here / failure["scenario"]).read_text()
    replayed = judged("replay", failure["cassette"], *blind, env=env)
    assert kinds(replayed) == ["duplicate"]
    assert replayed["findings"][0]["steps"][0]["saw"] == "no answer (hang-reset after commit)"


def test_the_example_rule_needs_only_its_row_and_its_words(monkeypatch):
    keyless, keyed = (recording((refund(key), ok(made("re_1")))) for key in ("", "A"))
    assert judge([keyless], Config()).checks == []
    monkeypatch.setitem(rules.CONDUCT, *eval(f"{{{RULE}}}").popitem())
    monkeypatch.setitem(remarks.WORDS, *eval(f"{{{WORDS}}}", {"Words": Words}).popitem())
    [check] = judge([keyless], Config()).checks
    assert (check.level, check.code, check.title) == (
        "warning",
        "no-key",
        "#1 moves money with no idempotency key",
    )
    assert ([step.seq for step in check.steps], judge([keyed], Config()).checks) == ([1], [])


def test_only_the_history_and_the_viewer_read_a_recordings_notes_and_header():
    readers = {
        file
        for file, node in nodes("judge", "search", "report")
        if isinstance(node, ast.Attribute) and node.attr in ("notes", "header", "headers", "recording")
    }
    assert readers == {"report/timeline.py", "report/show.py", "report/messages.py"}


def test_the_judge_and_the_history_hold_no_sentence():
    def is_sentence(node):
        return (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and re.search(r"(\w+ ){4}", node.value)
        )

    found = list(nodes("judge", "history"))
    docstrings = {node.value for _, node in found if isinstance(node, ast.Expr)}
    assert [(file, node.value) for file, node in found if is_sentence(node) and node not in docstrings] == []


def test_the_table_of_folders_is_the_one_that_is_enforced():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    rows = re.findall(r"(?m)^\| (`.*?) \|", PAGE.partition("## Folders")[2].partition("\n## ")[0])
    assert [set(re.findall(r"\w+", row)) for row in rows] == [
        set(re.findall(r"\w+", row)) for row in contract["layers"]
    ]


def test_the_tests_have_the_folders_of_the_package():
    def folders(root):
        return {path.relative_to(root).parts[0] for path in root.glob("*/**/*.py")}

    assert folders(ROOT / "tests") ^ folders(PACKAGE) == {
        "apps",
        "benchmarks",
        "containment",
        "released",
        "stress",
        "support",
    }


def test_generic_code_names_stripe_only_in_sentences_for_the_user():
    named = {
        (file, word) for file, node in nodes(*GENERIC) for word in words(node) if "stripe" in word.lower()
    }
    assert named == set()


def test_no_code_branches_on_the_name_of_a_fault():
    def mentions(compared):
        return {word for node in ast.walk(compared) for word in words(node)}

    compared = (
        (file, mentions(node)) for file, node in nodes(".") if isinstance(node, ast.Compare | ast.Match)
    )
    assert {file for file, found in compared if "kind" in found and found & FAULTS.keys()} == set()


def test_only_the_open_exchange_writes_its_outcome():
    written = (
        (file, ast.unparse(node))
        for file, node in nodes("pipeline")
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    assert {file for file, target in written if re.search(r"outcome\.|^exchange\.", target)} == {
        "pipeline/open_exchange.py"
    }


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in nodes(".") if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
