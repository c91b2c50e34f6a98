from unittest import mock

import app
import pytest

search = pytest.mark.retrytrap_explore(only=["rerun"])


@search
def test_mocked_sdk(charge, trial):
    with mock.patch("stripe.Refund.create"):
        trial.call(app.refund, charge)


@search
def test_mocked_module(charge, trial, monkeypatch):
    monkeypatch.setattr(app, "stripe", mock.Mock())
    trial.call(app.refund, charge)


@search
def test_no_call(trial):
    pass


def test_no_marker(trial):
    pass


@search
def test_broken_job(trial):
    trial.call(app.refund, "ch_missing")


@search
def test_wrong_assertion(charge, trial):
    assert trial.call(app.refund, charge, key=charge).amount == 1


@pytest.mark.retrytrap_explore(only=["crashes"])
def test_mistyped_kind(trial):
    pass


@search
@pytest.mark.skip(reason="not today")
def test_skipped(trial):
    pass


@search
@pytest.mark.xfail(strict=True)
def test_known_bug(charge, trial):
    trial.call(app.refund, charge)
