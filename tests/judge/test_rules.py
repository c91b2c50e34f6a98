import re

from retrytrap.judge import causes, rules
from retrytrap.report import findings, remarks, search

TABLES = (
    rules.OBSTACLES,
    rules.GAPS,
    rules.HARM,
    rules.CONDUCT,
    rules.OUTCOMES,
    rules.CLAIMS,
    rules.REPLAY,
    rules.TOLD,
)
NAMES = [name for table in TABLES for name in table]


def test_every_rule_has_one_row_and_its_words():
    assert sorted(NAMES) == sorted([*remarks.WORDS, *search.WORDS])


def test_the_tables_of_exceptions_name_real_rules():
    assert rules.WHEN_LEARNED.keys() | rules.FAILED_TRIALS.keys() <= set(NAMES) | {"effects-extra"}


def test_every_cause_and_fix_has_its_words():
    assert causes._CAUSES.keys() == findings.CAUSES.keys()
    assert {
        fix for fixes, _ in causes._CAUSES.values() for fix in re.findall(r"\S+", fixes)
    } <= findings.FIXES.keys()
