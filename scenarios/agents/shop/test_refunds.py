import pytest
from shop.jobs import refund_order, refund_order_once


@pytest.mark.retrytrap_explore
def test_flawed(paid_order, trial):
    trial.call(refund_order, paid_order.id)


@pytest.mark.retrytrap_explore
def test_fixed(paid_order, trial):
    trial.call(refund_order_once, paid_order.id)
    paid_order.refresh_from_db()
    assert paid_order.refunded == 7500
