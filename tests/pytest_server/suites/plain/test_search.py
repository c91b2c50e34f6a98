import app
import pytest
import stripe


def test_before(charge):
    assert app.refund(charge, key=charge).status == "succeeded"


@pytest.mark.retrytrap_explore(only=["later"])
def test_flawed_lease(db, charge, trial):
    trial.call(app.lease, db, charge)


@pytest.mark.retrytrap_explore(only=["rerun"])
def test_flawed_hand_over(charge, trial):
    trial.call(app.hand_over, charge)


@pytest.mark.retrytrap_explore(only=["close", "hang", "copies"])
def test_sound_patient(customer, charge, trial):
    assert [each.id for each in stripe.Charge.list(customer=customer)] == [charge]
    assert trial.call(app.patient, charge).amount == 7500
    assert stripe.Charge.retrieve(charge).amount_refunded == 7500


@pytest.mark.retrytrap_explore("refund-retry", only=["crash", "copies"])
def test_sound_coroutine(customer, trial):
    assert stripe.Customer.retrieve(customer).id == customer
    assert trial.call(lambda: app.keyed_coroutine("ch_test_200")).amount == 7500


@pytest.mark.retrytrap_explore(only=["rerun", "crash"])
def test_ledger(db, charge, trial):
    trial.call(app.book_twice, db, charge)
    assert db.execute("select count(*) from claims").fetchone() == (1,)


@pytest.mark.retrytrap_explore(only=["rerun"])
def test_sound_books_in_memory(db, charge, trial, monkeypatch):
    monkeypatch.setattr(app, "MODE", "test")
    trial.call(app.book_in_memory, db, charge)
    assert ({charge: 7500}, ["test"]) == (app.BOOKED, app.LOG)


def test_after():
    assert (app.BOOKED, app.LOG, app.MODE) == ({}, [], "live")
