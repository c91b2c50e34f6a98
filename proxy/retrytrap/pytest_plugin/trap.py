"""The object that the `trap` fixture gives a test."""

import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import pytest

from retrytrap.agent.environment import DUMMY_KEY
from retrytrap.agent.output import OutputWriters
from retrytrap.agent.services import with_ports
from retrytrap.api import File
from retrytrap.judge.verdict import Verdict, told
from retrytrap.model.errors import InputError
from retrytrap.model.recording import Exchange, Note
from retrytrap.model.results import Report, Result
from retrytrap.pytest_plugin.intercept import Interception
from retrytrap.report.terminal import as_text
from retrytrap.report.verdicts import report_of_runs
from retrytrap.run.launcher import Launcher, Watcher, open_launcher
from retrytrap.run.loops import THREAD_NAME, BackgroundSession
from retrytrap.run.runs import check_trigger
from retrytrap.run.upstream_client import stripe_key
from retrytrap.scenario.load import parse_rule
from retrytrap.twin import Twin

if TYPE_CHECKING:
    import stripe

T = TypeVar("T")


class Trap:
    """One test's twin, proxy and cassette. When the test ends, any result but the expected one fails it."""

    def __init__(self, background: BackgroundSession, state: Path, expected: Result) -> None:
        self._background = background
        self._listeners = background.listeners
        self._session = background.listeners.session
        self._state = state
        self._expected = expected
        self._launched = False
        self._concluded = False
        self._patch = pytest.MonkeyPatch()
        self._intercepted = False
        self._launcher: Launcher | None = None  # for the whole test, if it has services

    @property
    def env(self) -> dict[str, str]:
        """The whole environment for a child process."""
        if self._intercepted:
            return dict(os.environ)
        return os.environ | {"RETRYTRAP_STATE_DIR": str(self._state)} | self._listeners.environment()

    def intercept(self) -> None:
        """Sends this process's own requests, to any host, through retrytrap until the test ends."""
        if not self._intercepted:
            env = self.env
            Interception(env, _is_the_proxy_itself).apply(env, self._patch)
            self._intercepted = True

    @property
    def direct_url(self) -> str:
        """The URL to put in an SDK's base-URL setting."""
        return self._listeners.direct_url

    def stripe(self, **options: Any) -> "stripe.StripeClient":
        """A client for code in this process. The options are StripeClient's."""
        import stripe

        settings = self._listeners.options
        key = (
            DUMMY_KEY
            if settings.offline
            else stripe_key(os.environ, settings.upstream, "This", test_only=False)
        )
        hosts = dict.fromkeys(("api", "connect", "files", "meter_events"), self.direct_url)
        ours: dict[str, Any] = {"api_key": key, "base_addresses": hosts}
        return stripe.StripeClient(**ours | options)

    def run(self, command: Sequence[File]) -> "subprocess.CompletedProcess[str]":
        """Runs a command as `retrytrap run` does. Gives its last exit status, and all its output as `stdout`."""
        session, env = self._session, self.env
        words = [with_ports(os.fspath(word), session.ports.by_variable) for word in command]
        check_trigger(session.scenario, session.options, words)
        self._launched = True

        async def launch(watcher: Watcher) -> list[Note]:
            async with open_launcher(session, env, watcher, has_command=True) as launcher:
                return await launcher.run(words)

        if self._launcher:
            exits = self._background.wait(self._launcher.run(words))
        else:
            with OutputWriters() as writers:
                exits = self._background.wait(launch(Watcher((writers.out, writers.err))))
        if not exits:
            self._fail_set_up()
        return subprocess.CompletedProcess(words, exits[-1].status or 0, "".join(note.text for note in exits))

    def wait(self) -> None:
        """Returns once the services have done the work that the test has given them."""
        if not self._launcher:
            raise InputError("there is nothing to wait for. Name `services` or a `procfile` in the marker.")
        if self._awaits_seed_events():
            self.run([])
        else:
            self._background.wait(self._launcher.wait_until_done())

    def arm(self, match: str, **fault: Any) -> None:
        """Adds a fault, with the keys that it has in a scenario. Its attempts count from now."""
        rule = parse_rule({"match": match, **fault}, self._listeners.options.config)
        self._background.call(lambda: self._session.arm(rule))

    @property
    def exchanges(self) -> list[Exchange]:
        """Every request so far. `outcome.answer` is what the upstream said, and `outcome.seen` what was shown."""
        self._background.wait(self._session.flush())
        return list(self._session.recordings()[0].exchanges)

    def objects(self, kind: str) -> list[dict[str, Any]]:
        """The twin's objects of a kind, such as "refund", oldest first."""
        return self._background.call(lambda: self._twin().objects(kind))

    def get(self, id: str) -> dict[str, Any] | None:
        """The twin's object with this id."""
        return self._background.call(lambda: self._twin().get(id))

    def complete_checkout(self, id: str, payment_method: str = "pm_card_visa") -> dict[str, Any]:
        """Has the customer pay a Checkout session or a payment link. Gives the completed session."""
        return self._act_on_twin(lambda twin: twin.complete_checkout(id, payment_method))

    def settle(self, id: str, *, fails: bool = False) -> None:
        """Has the bank answer a pending ACH or SEPA payment, or a pending refund of one."""
        self._act_on_twin(lambda twin: twin.settle(id, fails=fails))

    def advance(self, seconds: float) -> None:
        """Lets time pass for the customers who have no test clock: subscriptions renew, and debits settle."""
        self._act_on_twin(lambda twin: twin.pass_time(int(seconds)))

    def report(self) -> Report:
        """The verdict on all that has happened so far."""
        return self._as_tested(self._background.wait(self._session.peek(in_test=not self._launched)))

    def _start_services(self, writers: OutputWriters) -> None:
        watcher, webhook = Watcher((writers.out, writers.err)), self._session.scenario.webhook
        opening = open_launcher(self._session, self.env, watcher, has_command=not webhook)
        self._launcher = self._background.enter(opening)
        if not self._background.wait(self._launcher.wait_until_ready()):
            self._fail_set_up()
        if not self._awaits_seed_events():
            self._background.call(self._launcher.open_to_webhooks)

    def _awaits_seed_events(self) -> bool:
        """They are held until the test has had its chance to arm faults."""
        webhook = self._session.scenario.webhook
        return bool(webhook and webhook.seed_events and not self._launched)

    def _fail_set_up(self) -> NoReturn:
        self._background.close_session()
        pytest.fail(as_text(report_of_runs([self._session.judge().verdict])), pytrace=False)

    def _act_on_twin(self, action: Callable[[Twin], T]) -> T:
        return self._background.call(lambda: self._session.act_on_twin(action))

    def _twin(self) -> Twin:
        if not self._session.twin:
            raise InputError("only the twin's state can be read. Use `exchanges` with a cassette.")
        return self._session.twin

    def _as_tested(self, verdict: Verdict) -> Report:
        scenario = self._session.scenario
        crashes = not self._launcher and any(rule.behaviour.crashes for rule in self._session.rules)
        if not self._launched and (scenario.rerun or scenario.copies > 1 or crashes):
            verdict.remarks.append(told("not-launched/test"))
        return report_of_runs([verdict])

    def _explanation(self) -> str:
        return as_text(self.report())

    def _conclude(self) -> None:
        if self._launcher:
            self.wait()
        self._background.close_session()
        report = self._as_tested(self._session.judge(in_test=not self._launched).verdict)
        if report.result != self._expected or report.exit_status == 2:
            wanted = "" if self._expected == "pass" else f"The test expected the result {self._expected!r}.\n"
            pytest.fail(wanted + as_text(report), pytrace=False)
        self._concluded = True


def _is_the_proxy_itself() -> bool:
    return threading.current_thread().name.startswith(THREAD_NAME)
