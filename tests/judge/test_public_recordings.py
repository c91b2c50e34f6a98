"""Healthy recordings from public projects must not be accused."""

import csv

from retrytrap import audit_files


def test_each_is_read_whole_and_none_is_accused(shared):
    with (shared / "recordings" / "MANIFEST.tsv").open() as file:
        expected = {row["file"]: int(row["exchanges"]) for row in csv.DictReader(file, delimiter="\t")}
    reports = {name: audit_files(shared / "recordings" / name) for name in expected}
    assert {name: report.exchanges for name, report in reports.items()} == expected
    kinds = {
        name: {found.kind for found in report.findings} for name, report in reports.items() if report.findings
    }
    assert len(kinds) <= 5, kinds
    assert not any("duplicate" in found for found in kinds.values())
    assert all(kinds[name] == {"review"} for name in expected if "equal-partial-refunds" in name)


def test_together_they_hold_no_duplicate_either(shared):
    assert "duplicate" not in {finding.kind for finding in audit_files(shared / "recordings").findings}


def test_pomes_trace_is_convicted(shared):
    report = audit_files(shared / "pome" / "14-stripe-refund-retry.expected-events.jsonl")
    assert (report.exit_status, [finding.excess.amount for finding in report.findings]) == (1, [7500])
