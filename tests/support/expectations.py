"""Judges small recordings against expectations written in YAML."""

import json

from retrytrap.config.schema import Config
from retrytrap.history import History
from retrytrap.history.effects import Effect
from retrytrap.judge import expectations_of, judge
from retrytrap.model.recording import Header, Note
from retrytrap.report.remarks import check_of
from retrytrap.scenario.load import parse_scenario, to_data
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
    scenario = to_data(parse(f"expect: {expect}\n{more}"))
    header = Header(id="run", world="w", upstream=upstream, scenario=scenario)
    history = History([recording(*steps, notes=list(notes), header=header)], Config())
    history.effects = list(effects)
    remarks = judge(history, expectations_of(history, Config())).remarks
    return [check_of(remark) for remark in remarks if remark.code not in ("no-traffic", "risk")]


def verdicts(*arguments, **options):
    return [f"{found.level} {found.code}" for found in checks(*arguments, **options)]
