import pytest
from shop import careful

crash = pytest.mark.retrytrap_explore(only=["crash"])
copies = pytest.mark.retrytrap_explore(only=["copies"])


@crash
def test_sound_claim(paid_order, trial):
    trial.call(careful.claim_first, paid_order.id)


@crash
def test_sound_unique_row(paid_order, trial):
    trial.call(careful.claim_by_unique_row, paid_order.id)
    assert careful.Order.objects.count() == 2


@crash
def test_flawed_hook(paid_order, trial):
    trial.call(careful.refund_on_commit, paid_order.id)


@crash
def test_flawed_transaction(paid_order, trial):
    trial.call(careful.claim_in_a_transaction, paid_order.id)


@crash
def test_flawed_finally(paid_order, trial):
    trial.call(careful.mark_in_finally, paid_order.id)


@crash
def test_flawed_instance(paid_order, trial):
    trial.call(careful.mark_the_instance, paid_order)


@copies
@pytest.mark.django_db(transaction=True)
def test_flawed_race(paid_order, trial):
    trial.call(careful.check_then_claim, paid_order)


@pytest.mark.retrytrap_explore(only=["copies", "rerun"])
@pytest.mark.django_db(transaction=True)
def test_sound_row_lock(paid_order, trial):
    trial.call(careful.lock_then_claim, paid_order.id)


@pytest.mark.retrytrap_explore(only=["copies", "rerun"])
def test_sound_in_a_transaction(paid_order, trial):
    trial.call(careful.check_then_claim, paid_order)
