"""--depth 2."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from retrytrap.explore.plan import PlannedTrial
from retrytrap.faults.rules import Rule, selector_for
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.providers.operations import MODEL


def deepen(
    parent: PlannedTrial, run: Recording, clean: Recording, providers: Providers
) -> Iterator[PlannedTrial]:
    """Trials that also break the calls by which the agent recovered from the parent's fault."""

    def requests(recording: Recording) -> Iterator[tuple[str, bool, bool]]:
        for exchange in providers.judged(recording.exchanges):
            api_request = providers.read(exchange)
            if not api_request.is_handshake and api_request.operation is not MODEL:
                yield (
                    selector_for(exchange.request, api_request),
                    api_request.write,
                    bool(exchange.outcome.fault),
                )

    usual = Counter(selector for selector, _, _ in requests(clean))
    in_all = Counter(selector for selector, _, _ in requests(run))
    seen: Counter[str] = Counter()
    faulted, broken = False, set()
    for selector, is_write, has_fault in requests(run):
        seen[selector] += 1
        if faulted and not has_fault and in_all[selector] > usual[selector] and selector not in broken:
            broken.add(selector)
            first = seen[selector]
            attempts = f"{first}-{first + 2}"  # as many as an SDK makes
            if is_write:
                name, rule = (
                    f"{selector} is lost",
                    Rule(match=selector, attempt=attempts, kind="close", when="after-commit"),
                )
            else:
                name, rule = f"{selector} fails", Rule(match=selector, attempt=attempts, status=503)
            scenario = replace(parent.scenario, faults=[*parent.scenario.faults, rule])
            yield PlannedTrial(parent.write, f"{parent.fault}, then {name}", scenario)
        faulted = faulted or has_fault
