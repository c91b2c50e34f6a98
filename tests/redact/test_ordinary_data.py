"""What only looks or sounds like a secret stays as it is."""

import pytest

from retrytrap.redact import Redactor
from tests.redact.messages import CORE, REFERENCE, SLUG, redacted, shown, stored
from tests.support.recordings import get, post


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("time_to_first_token", 0.2345678),
        ("cost_per_token", 1.234e-06),
        ("has_password", 1),
        ("require_password", "yes"),
        ("api_keys", 3),
        ("max_session_tokens", 128000),
        ("secret", 0.5),
        ("pwd", "/home/app"),
        ("PWD", "/__w/my-app2"),
        ("pwd", r"C:\Users\app"),
        ("credentials", "/etc/app/credentials.json"),
        ("slug", SLUG),
        ("slug", "sk-Hynix-Q3-2025-earnings"),
        ("order_reference", REFERENCE),
        ("boarding_pass", "LH400-12A"),
        ("BOARDING_PASS", "LH400-12A"),
        ("cvc_check", "pass"),
        ("tax_id", "txi_1A2345"),
        ("iban_last4", "3000"),
        ("routing_number", "110000000"),
        ("sku", "DE00370400440532013000"),
        ("variable", "npm_config_registry_for_the_company"),
        ("url", "https://a.test/api/webhooks/12/rotate-signing-secret"),
        ("url", "https://a.test/hooks/how-to-use-effects-in-2025"),
    ],
)
def test_a_field_stays(name, value):
    assert stored({name: value, "password": CORE}) == {name: value, "password": "REDACTED"}
    form = post("/", f"{name}={value}")
    assert redacted(form) == form


@pytest.mark.parametrize("value", ["/x8Kq+Planted9/Value7==", "hunter2"])
def test_pwd_may_still_be_a_password(value):
    assert stored({"pwd": value}) == {"pwd": "REDACTED"}


@pytest.mark.parametrize(
    "command",
    [
        "docker run -u 1000:1000 image",
        "docker run --user=app:staff image",
        "docker run -u $(id -u):$(id -g) image",
        "python -u agent:main",
        "date -u +%H:%M",
        "redis-cli -u redis://a.test:6379",
        "mkdir -p build",
        "tool --no-password input.txt",
    ],
)
def test_a_command_stays(command):
    assert Redactor().value(command.split()) == command.split()
    assert Redactor().text(command) == command


@pytest.mark.parametrize(
    "text",
    ["use --password to log in", "  --token TEXT  Your token", "--- PASS: TestRefund2", "curl -u $U:$P"],
)
def test_a_line_stays(text):
    assert Redactor().text(text) == text


def test_a_reference_that_was_masked_is_masked_in_the_next_path():
    redactor = Redactor()
    assert stored({"label": REFERENCE}, redactor) == {"label": "XXXXXXXXXXXX9017"}
    assert shown(redacted(get(f"/orders/{REFERENCE}"), redactor).path) == "/orders/XXXXXXXXXXXX9017"


def test_an_id_that_stayed_stays_in_the_next_path():
    redactor = Redactor()
    stored({"id": REFERENCE}, redactor)
    stored({"label": REFERENCE}, redactor)
    assert redacted(get(f"/orders/{REFERENCE}"), redactor).path == f"/orders/{REFERENCE}"


@pytest.mark.parametrize("name", ["label", "account_number"])
def test_a_retry_is_stored_as_its_first_attempt_was(name):
    """Or else the two would differ in target and key, and a duplicate would pass."""
    redactor, write = Redactor(), post(f"/orders/{REFERENCE}/refunds", "amount=1", f"refund-{REFERENCE}")
    first = redacted(write, redactor)
    assert stored({name: REFERENCE}, redactor) == {name: "XXXXXXXXXXXX9017"}
    assert redacted(write, redactor) == first
