"""The tasks are called as Polar's worker calls them. It retries one that raises up to 20 times."""

import pytest
import pytest_asyncio
import stripe
from polar.models import Transaction
from polar.models.order import OrderStatus
from polar.models.payout import PayoutStatus
from polar.models.transaction import Processor, TransactionType
from polar.models.wallet import WalletType
from polar.order.repository import OrderRepository
from polar.order.tasks import trigger_payment
from polar.payout.tasks import payout_transfer, trigger_payout
from polar.refund.schemas import RefundCreate
from polar.refund.service import refund as refunds
from polar.wallet.service import wallet as wallets
from tests.fixtures import random_objects as make

pytestmark = pytest.mark.asyncio


@pytest.fixture(scope="session")
def empty_test_bucket():
    """These jobs store no file, so they need no S3 server."""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setattr(stripe, "api_key", "sk_test_polar")


@pytest_asyncio.fixture
async def card(save_fixture, customer):
    customer.stripe_customer_id = stripe.Customer.create().id
    method = stripe.PaymentMethod.attach("pm_card_visa", customer=customer.stripe_customer_id)
    return await make.create_payment_method(save_fixture, customer, processor_id=method.id)


@pytest_asyncio.fixture
async def payout(save_fixture, organization, user, account):
    seller = stripe.Account.create(
        type="custom",
        country="US",
        capabilities={"transfers": {"requested": True}},
        external_account="btok_us_verified",
    )
    payout_account = await make.create_payout_account(save_fixture, organization, user, stripe_id=seller.id)
    payout = await make.create_payout(
        save_fixture, account=account, payout_account=payout_account, status=PayoutStatus.pending, attempts=[]
    )
    money = {
        "currency": "usd",
        "account_currency": "usd",
        "amount": -1000,
        "account_amount": -1000,
        "tax_amount": 0,
    }
    await save_fixture(
        Transaction(
            type=TransactionType.payout, processor=Processor.stripe, account=account, payout=payout, **money
        )
    )
    return payout


@pytest.mark.retrytrap_explore
async def test_renewal(save_fixture, product, customer, card, trial):
    order = await make.create_order(
        save_fixture, product=product, customer=customer, status=OrderStatus.pending
    )
    await trial.call(trigger_payment, order.id, card.id)


@pytest.mark.retrytrap_explore
async def test_transfer(payout, trial):
    await trial.call(payout_transfer, payout.id)


@pytest.mark.retrytrap_explore(skip=["rerun"])
async def test_payout(payout, trial):
    """The seller's balance also holds the money of a later payout."""
    stripe.Transfer.create(amount=2000, currency="usd", destination=payout.payout_account.stripe_id)
    await trial.call(trigger_payout, payout.id)


@pytest.mark.retrytrap_explore(skip=["rerun"])
async def test_partial_refund(session, save_fixture, product, customer, trial):
    order, payment, transaction = await make.create_order_and_payment(
        save_fixture, product=product, customer=customer, subtotal_amount=20000, tax_amount=0
    )
    payment.processor_id = transaction.charge_id = stripe.Charge.create(
        amount=20000, currency="usd", source="tok_visa"
    ).id
    orders, order_id = OrderRepository.from_session(session), order.id

    async def press_refund():
        order = await orders.get_by_id(order_id, options=orders.get_eager_options())
        await refunds.create(
            session, order, RefundCreate(order_id=order_id, reason="customer_request", amount=7500)
        )

    await trial.call(press_refund)


@pytest.mark.retrytrap_explore(skip=["rerun"])
async def test_top_up(session, save_fixture, customer, card, trial):
    wallet = await make.create_wallet(save_fixture, customer=customer, type=WalletType.usage)
    await trial.call(wallets.top_up, session, wallet, 7500, card)
