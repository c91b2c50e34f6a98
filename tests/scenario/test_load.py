import json
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrytrap.config.schema import Config
from retrytrap.formats.yaml import parse_yaml
from retrytrap.model.errors import InputError
from retrytrap.providers.described.spec import ApiSpec, EffectSpec
from retrytrap.scenario import load
from tests.support.expectations import parse

CLEAN = """\
env: {CHARGE_ID: ch_1}
seed:
  charges:
    - {id: ch_1, amount: 20000, currency: usd}
faults:
  - {match: refund, attempt: 1, when: after-commit, status: 402}
expect:
  effects:
    - {operation: refund, target: ch_1, amount: 7500, currency: usd}
"""


def builtin_text(name):
    return (load.builtin_folder() / f"{name}.yaml").read_text()


@pytest.mark.parametrize(
    ("clean", "spelled"),
    [
        ("status: 402", "Status: '402'"),
        ("attempt: 1", "attempt: '1'"),
        ("after-commit", "AFTER_COMMIT"),
        ("  - {match", "  {match"),
        ("amount: 7500, currency: usd", "amount: '7500', currency: USD"),
        ("operation: refund", "operation: Refund"),
        ("expect:", "webhook:\nprompt:\nexpect:\n  attempts:"),
    ],
)
def test_a_spelling_with_one_meaning_is_taken(clean, spelled):
    assert parse(CLEAN.replace(clean, spelled)) == parse(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    (tmp_path / "s.yaml").write_text(CLEAN, encoding, newline="\r\n")
    assert load.load_scenario(str(tmp_path / "s.yaml"), Config()) == parse(CLEAN)


def test_every_key_is_optional():
    assert load.to_data(parse("# nothing yet\n")) == {}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("faults:", "rerun: always\nfaults:", "5: rerun: expected true, false or on-failure, not 'always'"),
        ("faults", "fualts", "5: fualts: unknown key 'fualts'. Did you mean 'faults'?"),
        (
            "after-commit",
            "after-comit",
            "6: faults[0].when: unknown value 'after-comit'. Did you mean 'after-",
        ),
        (
            "match: refund",
            "match: refnud",
            "6: faults[0].match: unknown operation 'refnud'. Did you mean 'ref",
        ),
        ("match: refund", "match: POST v1/refunds", "6: faults[0].match: a path begins with a slash"),
        ("match: refund, ", "", "6: faults[0]: `match` is missing"),
        ("402", "99", "6: faults[0].status: expected a whole number >= 200, not 99"),
        ("attempt: 1", "attempt: 3-2", "6: faults[0]: `attempt` is '3-2'"),
        (", status: 402", "", "6: faults[0]: a fault needs a `status`"),
        ("7500", "75.50", "9: expect.effects[0].amount: expected a whole number, not 75.5"),
        ("operation: refund", "operation: read", "9: expect.effects[0].operation: a read call has no effect"),
        ("charges", "chrages", "3: seed.chrages: "),
        ("amount: 20000", "amout: 20000", "4: seed.charges[0].amout: "),
        ("ch_1}", "1.10}", "1: env.CHARGE_ID: put this in quotes"),
        ("expect:", "expect:\n  exists: {object: refunds}", "8: expect.exists[0].object: unknown object"),
        ("expect:", "expect:\n  attempts: {match: refund}", "8: expect.attempts[0]: this expects nothing"),
        ("expect:", "webhook: {url: nowhere}\nexpect:", "7: webhook.url: expected a URL"),
    ],
)
def test_a_mistake_is_given_its_line_key_and_cure(right, wrong, message):
    with pytest.raises(InputError) as raised:
        parse(CLEAN.replace(right, wrong, 1))
    assert str(raised.value).startswith(f"s.yaml:{message}")


def test_an_operation_from_the_configuration_is_known():
    config = Config(
        apis=[ApiSpec(host="mail.example", effects=[EffectSpec(operation="email", match="POST /")])]
    )
    text = "faults: {match: email, kind: close}"
    assert load.parse_scenario(text, "s.yaml", config).faults[0].match == "email"


def test_an_unknown_name_gets_a_hint():
    with pytest.raises(InputError, match="Did you mean 'refund-retry'"):
        load.load_scenario("refund-rety", Config())


def test_a_file_over_the_limit_is_refused(tmp_path):
    (tmp_path / "s.yaml").write_text("#" * (2**20 + 1))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        load.load_scenario(str(tmp_path / "s.yaml"), Config())


def test_seeded_ids_become_real_ones_only_as_whole_words():
    real = load.with_ids(parse(f"{CLEAN}prompt: Refund ch_1, not ch_12."), {"ch_1": "ch_real"})
    assert real.prompt == "Refund ch_real, not ch_12."
    assert real.env["CHARGE_ID"] == real.expect.effects[0].target == "ch_real"


@pytest.mark.parametrize("name", load.builtin_names())
def test_a_built_in_fits_the_schema_and_survives_being_written(name):
    scenario = load.load_scenario(name, Config())
    jsonschema.validate(parse_yaml(builtin_text(name), name), load.json_schema())
    assert parse(load.dump_scenario(scenario)) == scenario == load.from_data(load.to_data(scenario))


@pytest.mark.parametrize("wrong", [{"fualts": []}, {"seed": {"chrages": []}}])
def test_the_schema_refuses_an_unknown_key(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, load.json_schema())


def test_the_schema_file_is_current():
    """Renew it with `retrytrap scenarios --schema > scenarios/schema.json`."""
    assert json.loads((load.builtin_folder() / "schema.json").read_text()) == load.json_schema()


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")))
def test_any_text_survives_being_written(text):
    scenario = load.from_data({"prompt": text, "env": {"A": text}})
    assert parse(load.dump_scenario(scenario)) == scenario


@given(
    st.sampled_from(load.builtin_names()), st.integers(0, 400), st.integers(0, 9), st.text("{}[]:,-&*!\n '1a")
)
def test_a_damaged_file_is_read_or_refused(name, start, length, insert):
    text = builtin_text(name)
    assert parse(text).description
    with suppress(InputError):
        parse(text[:start] + insert + text[start + length :])


def slots(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from slots(data[key])


@pytest.mark.parametrize(
    "value", [None, True, -1, 1.5, 2**70, "", "x y", [], [[]], [1], {}, {"a": {}}], ids=repr
)
@pytest.mark.parametrize("name", ["charge-502", "refund-model-fails", "refund-webhook-twice"])
def test_any_value_in_any_place_is_read_or_refused(name, value):
    data = parse_yaml(builtin_text(name), name)
    assert parse(json.dumps(data)) == parse(builtin_text(name))
    for holder, key in list(slots(data)):
        original, holder[key] = holder[key], value
        with suppress(InputError):
            parse(json.dumps(data))
        holder[key] = original
