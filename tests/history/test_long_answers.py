from retrytrap.config.schema import AuditSettings
from retrytrap.formats.json import LONGEST_PARSED, outline_of
from retrytrap.providers import Providers
from tests.support.judging import audit
from tests.support.recordings import lost, ok, post, recording

ROWS = ["x" * 1000] * (LONGEST_PARSED // 1000 + 1)


def test_only_the_long_members_are_left_out():
    answer = ok({"status": "sent", "rows": ROWS, "data": {"id": 7, "rows": ROWS}}).answer
    assert outline_of(answer) == {"status": "sent", "rows": None, "data": {"id": 7, "rows": None}}


def test_a_duplicate_is_still_found_by_its_ids():
    write = post("/exports", {"of": "orders"}, host="api.example.test")
    first, second = (ok({"data": {"id": id, "rows": ROWS}}) for id in (7, 8))
    found = audit([recording((write, lost(first)), (write, second))], Providers(), AuditSettings())
    assert [finding.kind for finding in found.findings] == ["duplicate"]
