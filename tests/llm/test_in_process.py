"""`trap.intercept()` and `model`, in a pytest run that has no network but loopback."""

import shutil
import subprocess
import sys

import pytest

from tests.support.command import ROOT
from tests.support.network import why_no_network

TESTS = """
import asyncio, http.client, os, socket, ssl, sys
import aiohttp, httpx, pytest, requests, stripe

pytestmark = pytest.mark.filterwarnings("error")
CHARGE = "https://api.stripe.com/v1/charges/ch_test_200"
LOGIN = {"Authorization": "Bearer sk_test_1234567890"}
early = [httpx.Client(trust_env=False), httpx.Client(), requests.Session()]
made_in_a_test = []


def state():
    patched = socket.getaddrinfo, socket.socket.connect, ssl.SSLContext.wrap_socket, ssl.SSLContext.wrap_bio
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return patched, env, stripe.ca_bundle_path, dict(aiohttp.ClientSession.__init__.__kwdefaults__)


before = state()


async def asynchronously():
    async with aiohttp.ClientSession() as session, session.get(CHARGE, headers=LOGIN) as answer:
        assert answer.status == 200
    for trust_env in True, False:
        async with httpx.AsyncClient(trust_env=trust_env) as client:
            assert (await client.get(CHARGE, headers=LOGIN)).status_code == 200


@pytest.mark.parametrize("turn", [1, 2])
@pytest.mark.retrytrap("refund-retry", result="fail")
def test_every_client_is_caught(trap, turn):
    trap.intercept()
    made_in_a_test.append(httpx.Client())
    for client in *early, *made_in_a_test:
        assert client.get(CHARGE, headers=LOGIN).status_code == 200
    plain = http.client.HTTPSConnection("api.smith.langchain.com")
    plain.request("GET", "/info")
    assert plain.getresponse().status == 200
    plain.close()
    asyncio.run(asynchronously())
    refund = {"charge": os.environ["CHARGE_ID"], "amount": 7500, "api_key": os.environ["STRIPE_API_KEY"]}
    with pytest.raises(stripe.CardError):
        stripe.Refund.create(**refund)
    stripe.Refund.create(**refund)
    assert len(trap.objects("refund")) == 2


@pytest.mark.retrytrap("refund-retry", model="model.cassette")
def test_the_model_is_answered(trap):
    trap.intercept()
    sys.argv[1:] = ["ticket"]
    import llm_agent
    assert "I have refunded" in llm_agent.words
    assert trap.report().model_calls.scripted == 1


@pytest.mark.retrytrap_explore(
    [sys.executable, "llm_agent.py", "call"], "refund-retry", only=["rerun"], model="model.cassette"
)
def test_trials(trial, tmp_path):
    if "twice" not in trial.id:
        trial.run(tmp_path)
        return
    with pytest.raises(pytest.fail.Exception, match="(?s)tool call's id.*--model"):
        trial.run(tmp_path)


def test_all_is_put_back():
    assert state() == before
    with pytest.raises(httpx.ConnectError):
        early[0].get(CHARGE)
    for client in *early, *made_in_a_test:
        client.close()
"""
# Enters a network with nothing but loopback, and becomes the command.
OFFLINE = """
import os, sys
sys.path.insert(0, sys.argv.pop(1))
from tests.support.network import enter_new_network
enter_new_network()
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def test_one_line_sends_every_client_through_us_and_is_undone(here, record, agent):
    if reason := why_no_network():
        pytest.skip(f"a client that was not caught would reach Stripe: {reason}")
    record(*agent("ticket"))
    shutil.copy(ROOT / "tests" / "support" / "llm_agent.py", here)
    (here / "test_in_process.py").write_text(TESTS)
    command = [sys.executable, "-c", OFFLINE, ROOT, "-m", "pytest", "--basetemp=scratch"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert "6 passed" in ended.stdout and ended.returncode == 0, ended.stdout + ended.stderr
