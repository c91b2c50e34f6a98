"""Where secrets stand, and what each becomes."""

import base64
import json
import time

import pytest

from retrytrap import redact
from retrytrap.config.schema import Config
from retrytrap.providers import ApiSpec
from retrytrap.redact import Redactor, secrets_in
from retrytrap.redact.placeholders import hashed
from tests.redact.messages import CARD, CORE, IBAN, KEY, b64, redacted, shown, stored
from tests.support.recordings import get, post

CLEAN_KEY = KEY.replace(CORE, hashed(CORE))
SID = "AC" + "0123abcd" * 4


@pytest.mark.parametrize("escape", ["\x1b", r"\u001b", r"\x1b", r"\\x1b", r"\033", r"\e", "^[", "#033", ""])
@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (f"<1;32m{KEY}<0m", f"<1;32m{CLEAN_KEY}<0m"),
        (f"<32m{CARD}<0m", "<32mXXXXXXXXXXXX4242<0m"),
        (f"card<1m{CARD}<0mdeclined", "card<1mXXXXXXXXXXXX4242<0mdeclined"),
        (f"{KEY[:7]}<1m{KEY[7:20]}<0m{KEY[20:]}.", f"{CLEAN_KEY[:7]}<1m{CLEAN_KEY[7:]}."),
        ("<36m4242<0m <36m4242<0m <36m4242<0m <36m4242", "<36mXXXXXXXXXXXX4242"),
        (f"<33mpassword<0m=<35m{CORE}<0m", "<33mpassword<0m=<35mREDACTED<0m"),
        ('{\n <34m"cvc"<0m: <32m"987"<0m\n}', '{\n <34m"cvc"<0m: <32m"XXX"<0m\n}'),
    ],
)
def test_colours_hide_nothing(text, clean, escape):
    text, clean = (each.replace("<", f"{escape}[") for each in (text, clean))
    assert shown(Redactor().text(text)) == clean
    assert stored({"log": text}) == {"log": clean}
    assert Redactor().text(clean) == clean


def test_a_known_value_is_found_after_a_colour():
    redactor = Redactor()
    stored({"access_token": CORE}, redactor)
    assert redactor.text(f"\x1b[1m{CORE}\x1b(B\x1b[m") == f"\x1b[1m{hashed(CORE)}\x1b(B\x1b[m"


@pytest.mark.parametrize(
    "path",
    [
        "/services/T0000/B0000/{}",
        "/workflows/T0000/A0000/1234/{}",
        "/triggers/E0000/1234/{}",
        "/commands/T0000/1234/{}",
        "/api/webhooks/123456789012345678/{}",
        "/api/v10/webhooks/123456789012345678/{}/messages/1",
        "/bot123456:{}/sendMessage",
        "/file/bot123456%3A{}/photo.jpg",
        "/webhookb2/a@b/IncomingWebhook/{}/c",
        "/hooks/catch/123456/{}/",
        "/trigger/paid/with/key/{}",
        "/api/webhooks/1/{}",
        "/hooks/{}",
        "/v1/token/{}/orders",
    ],
)
def test_a_token_in_a_path_at_any_host(path):
    raw, clean = path.format(CORE), path.format(hashed(CORE))
    assert redacted(post(raw, host="127.0.0.1")).path == clean
    assert stored({"url": f"https://a.test{raw}"}) == {"url": f"https://a.test{clean}"}
    assert shown(Redactor().value(["curl", f"http://a.test{raw}"])) == ["curl", f"http://a.test{clean}"]
    assert shown(Redactor().text(f"posting to {clean} now")) == f"posting to {clean} now"


def test_a_card_in_a_path():
    assert shown(redacted(get(f"/cards/{CARD}/limits")).path) == "/cards/XXXXXXXXXXXX4242/limits"


def test_a_path_that_is_all_token():
    assert redacted(post(f"/{CORE}", host="hook.eu1.make.com")).path == f"/{hashed(CORE)}"


@pytest.mark.parametrize(
    ("name", "value", "mask"),
    [
        ("bank_account[account_number]", "000123456789", "XXXXXXXX6789"),
        ("acss_debit[account_number]", "1234567", "XXXX567"),
        ("sepa_debit[iban]", "de89+3704+0044+0532+0130+00", "XXXXXXXXXXXXXXXXXX3000"),
        ("individual[id_number]", "123-45-6789", "XXXXXXX89"),
        ("individual[id_number_secondary]", "AB123456C", "XXXXXXX6C"),
        ("individual[ssn_last_4]", "6789", "XXXX"),
        ("pii[personal_id_number]", "123456789", "XXXXXXX89"),
        ("company[tax_id]", "12-3456789", "XXXXX6789"),
        ("company[vat_id]", "DE123456789", "XXXXXXX6789"),
        ("company[registration_number]", "HRB+123456", "XXXXX3456"),
        ("tax_id_data[0][value]", "DE123456789", "XXXXXXX6789"),
        ("customer_details[tax_ids][][value]", "DE123456789", "XXXXXXX6789"),
        ("identity[individual][id_numbers][0][value]", "123456789", "XXXXXXX89"),
        ("type=eu_vat&value", "DE123456789", "XXXXXXX6789"),
        ("description", f"pay+{IBAN}", "pay+XXXXXXXXXXXXXXXXXX3000"),
        ("description", "GB82+WEST+1234+5698+7654+32+is+mine", "XXXXXXXXXXXXXXXXXX5432+is+mine"),
        ("description", "my+SSN+is+123-45-6789", "my+SSN+is+XXXXXXX89"),
    ],
)
def test_bank_and_tax_numbers_are_masked(name, value, mask):
    clean = redacted(post("/v1/accounts", f"{name}={value}"))
    assert shown(clean.body.decode()) == f"{name}={mask}"
    assert redacted(clean) == clean


def test_a_tax_id_is_known_by_its_route_or_its_object():
    assert (
        shown(redacted(post("/v1/customers/cus_1/tax_ids", "value=DE123456789")).body.decode())
        == "value=XXXXXXX6789"
    )

    def event(value):
        tax_id = {"value": value, "id": "txi_1A2345", "object": "tax_id", "owner": {"value": "12345678"}}
        return {"data": {"object": tax_id}, "value": "87654321", "tax_id": "txi_1A2345"}

    assert stored(event("DE123456789")) == event("XXXXXXX6789")
    assert stored({"customer_tax_ids": [{"value": "DE123456789"}]})["customer_tax_ids"] == [
        {"value": "XXXXXXX6789"}
    ]


def test_a_masked_number_is_masked_in_later_paths_messages_and_numbers():
    redactor = Redactor()
    assert stored({"account_number": 9876543210}, redactor) == {"account_number": 7332283310}
    assert shown(redacted(get("/accounts/9876543210"), redactor).path) == "/accounts/XXXXXX3210"
    assert shown(redactor.text("9876543210 is closed")) == "XXXXXX3210 is closed"
    assert stored({"to": 9876543210}, redactor) == {"to": 7332283310}
    kept = {"amount": 9876543210, "charge": "ch_9876543210", "rate": "0.9876543210", "n": "19876543210"}
    assert stored(kept, redactor) == kept


@pytest.mark.parametrize(
    ("login", "clean"),
    [
        (f"{CORE}:X", f"{hashed(CORE)}:REDACTED"),
        (f"{CORE}:api_token", f"{hashed(CORE)}:REDACTED"),
        (f"{CORE}:", f"{hashed(CORE)}:"),
        ("abcdefghijklmnopqrst:x", f"{hashed('abcdefghijklmnopqrst')}:REDACTED"),
        (f"{SID}:{CORE}", f"{SID}:REDACTED"),
        ("alice:hunter", "alice:REDACTED"),
    ],
)
def test_basic_authentication(login, clean):
    header = redacted(get("/", headers=[("Authorization", f"Basic {b64(login)}")])).header("authorization")
    assert shown(base64.b64decode(header.removeprefix("Basic ")).decode()) == clean
    assert shown(Redactor().text(f"https://{login}@a.test/")) == f"https://{clean}@a.test/"
    assert shown(Redactor().value(["curl", "-u", login])) == ["curl", "-u", clean]


@pytest.mark.parametrize(
    "name",
    ["X-Auth-Key", "X-RapidAPI-Key", "DD-APPLICATION-KEY", "X-Acme-Apitoken", "X-Honeycomb-Team", "Acme-Key"],
)
def test_a_vendors_key_header(name):
    redactor = Redactor()
    assert redacted(get("/", headers=[(name, CORE)]), redactor).headers == [(name, hashed(CORE))]
    assert redactor.text(f"{CORE} is revoked") == f"{hashed(CORE)} is revoked"
    assert Redactor().value(["-H", f"{name}: {CORE}"]) == ["-H", f"{name}: {hashed(CORE)}"]


@pytest.mark.parametrize(
    "name",
    ["Idempotency-Key", "X-Request-Key", "X-Cache-Key", "X-Partition-Key", "Sec-WebSocket-Key", "X-Once-Key"],
)
def test_keys_that_open_nothing_stay(name):
    config = Config(apis=[ApiSpec(host="a.test", key="header:X-Once-Key")])
    request = get("/", headers=[(name, CORE), ("X-Acme-Key", CORE[::-1])])
    assert redacted(request, Redactor(config.redact)).headers == [
        (name, CORE),
        ("X-Acme-Key", hashed(CORE[::-1])),
    ]


def test_an_id_in_a_key_header_is_not_changed_in_the_body():
    clean = redacted(post("/", "order=ord_123456789", headers=[("X-Job-Key", "ord_123456789")]))
    assert (clean.header("x-job-key"), clean.body) == (hashed("ord_123456789"), b"order=ord_123456789")


@pytest.mark.parametrize(
    "command",
    [
        "curl -u bob:{}",
        "curl -sSu bob:{} http://a.test",
        "curl -ubob:{}",
        "curl --user bob:{}",
        "curl --user=bob:{}",
        "curl --proxy-user bob:{}",
        "http -a bob:{}",
        "python agent.py -u bob:{}",
        "docker run -u 1000:1000 image curl -u bob:{}",
        "tool --password {} --verbose",
        "tool --db-pass={}",
        "mysql -u root -p{}",
        "sshpass -p {} ssh host",
        "env DB_PASS={} tool",
    ],
)
def test_a_password_in_a_command(command):
    raw, clean = command.format("swordfish"), command.format("REDACTED")
    assert shown(Redactor().value(raw.split())) == clean.split()
    assert shown(Redactor().value(["sh", "-c", raw])) == ["sh", "-c", clean]
    assert shown(Redactor().text(f"+ {raw}\n")) == f"+ {clean}\n"
    assert stored({"argv": raw.split()}) == {"argv": clean.split()}


@pytest.mark.parametrize("text", ["curl -u 'bob:{}' x", 'curl -u "bob:{}"', "ran ['curl', '-u', 'bob:{}']"])
def test_a_quoted_password_in_a_command(text):
    assert shown(Redactor().text(text.format("sword fish"))) == text.format("REDACTED")


@pytest.mark.parametrize("name", ["DB_PASS", "WAREHOUSE_PASS", "ADMIN_PW", "smtp_pass", "PGPASS", "PASS"])
def test_a_password_in_a_variable(name):
    assert shown(Redactor().value({"env": {name: "hunter2"}})) == {"env": {name: "REDACTED"}}
    assert secrets_in({name: CORE, "PWD": "/home/app12345"}) == [CORE]


def test_the_key_in_a_variables_url_is_a_secret():
    assert secrets_in({"DSN": f"https://{CORE}@a.test/1", "REPO": "ssh://git@a.test/b"}) == [CORE]


def test_on_replay_the_environment_supplies_what_was_redacted():
    recorded = {"DB_PASS": "REDACTED", "API_TOKEN": hashed(CORE), "CHARGE_ID": "ch_1"}
    env = redact.replayable_env(recorded, {"DB_PASS": "hunter2", "CHARGE_ID": "ch_2"})
    assert env == {"API_TOKEN": hashed(CORE), "CHARGE_ID": "ch_1"}


@pytest.mark.parametrize(
    ("prefix", "rest"),
    [
        ("xapp-", f"1-A0000-1234-{CORE}"),
        ("npm_", f"{CORE}abc"),
        ("shpat_", "0123abcd" * 4),
        ("shpss_", "0123abcd" * 4),
        ("dop_v1_", "0123abcd" * 8),
        ("dapi", "0123abcd" * 4),
        ("sq0atp-", CORE),
        ("lin_api_", CORE),
        ("glrt-", CORE),
        ("pypi-AgE", CORE * 2),
        ("hvs.", CORE * 3),
        ("EZAK", CORE * 2),
        ("123456789:", f"AA{CORE}"),
    ],
)
def test_a_vendors_prefix(prefix, rest):
    clean = {"note": f"use {prefix}{hashed(rest)}, please", "token": prefix + hashed(rest)}
    assert stored({"note": f"use {prefix}{rest}, please", "token": prefix + rest}) == clean == stored(clean)


@pytest.mark.parametrize(
    "unit",
    [
        *(
            "\x1b[1m",
            "\x1b[",
            "\\",
            "[1m[",
            "-u ",
            "-u a:",
            "-u '",
            "--password ",
            "-p a ",
            "/hooks/",
            "://a:",
        ),
        *(
            "<a>",
            "<a ",
            "<![CDATA[",
            "<a><![CDATA[]",
            "key <b ",
            "password for a ",
            "pin ",
            "key",
            "value=a name=",
        ),
        *("npm_", "glrt-", "EAAA", "fm2_", "dp.st.", "sk-a-", "DE89 ", "4242 ", "XXXX", "pwd=/a", '"type":"'),
    ],
)
def test_time_is_linear(unit):
    def seconds(size):
        text, began = unit * (size // len(unit)), time.process_time()
        Redactor().text(text)
        Redactor().text(json.dumps({"value": text}))
        return time.process_time() - began

    assert seconds(80_000) < 24 * seconds(10_000) + 0.1


def test_a_passphrase_is_found_when_it_is_passed_on():
    redactor = Redactor()
    redactor.value({"password": "correct horse battery"})
    assert shown(redactor.text("Your login is correct horse battery.")) == "Your login is REDACTED."


@pytest.mark.parametrize("name", ["X-Vercel-Protection-Bypass", "Cf-Access-Jwt-Assertion"])
def test_a_header_that_gets_past_a_gate_is_a_key(name):
    request = get("/", headers=[(name, "Planted9Secret8Value7abcdef01234")])
    assert "Planted" not in Redactor().request(request).headers[0][1]
