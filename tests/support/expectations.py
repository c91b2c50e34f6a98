"""Judges small recordings against expectations written in YAML."""

import json

from retrytrap.config.schema import Config
from retrytrap.model.findings import Audit, Coverage, Effect
from retrytrap.model.recording import Header, Note
from retrytrap.providers import Providers
from retrytrap.scenario.load import parse_scenario
from retrytrap.verdict.expectations.check import check_expectations
from tests.support.recordings import made, ok, recording, refund


def parse(text, name="s.yaml"):
    return parse_scenario(text, name, Config())


def effect(operation="refund", **fields):
    usual = {"target": "ch_test_200", "amount": 7500, "currency": "usd", "object_id": "re_1", "seq": 1}
    return Effect(operation=operation, **usual | {"moves_money": True} | fields)


def exited(text="", status=0, **fields):
    return Note(kind="exit", at=9, text=text, status=status, **fields)


def final(**fields):
    return Note(kind="object", at=9, text=json.dumps(fields))


def checks(expect, *steps, effects=(), notes=(), upstream="twin", more=""):
    steps = steps or [(refund(), ok(made("re_1")))] * len(effects)
    run = recording(*steps, notes=list(notes), header=Header(id="run", world="w", upstream=upstream))
    audit = Audit(coverage=Coverage(), effects=list(effects))
    return check_expectations(parse(f"expect: {expect}\n{more}"), run, audit, Providers())


def verdicts(*arguments, **options):
    return [f"{found.level} {found.code}" for found in checks(*arguments, **options)]
