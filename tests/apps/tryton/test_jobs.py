"""Tryton's scheduler runs each of these jobs again and again, until its records are done."""

import datetime
from decimal import Decimal

import pytest
import stripe
from proteus import Model
from trytond.modules.account.tests.tools import create_chart, create_fiscalyear
from trytond.modules.company.tests.tools import create_company
from trytond.pool import Pool
from trytond.tests.tools import activate_modules
from trytond.transaction import Transaction, TransactionError

KEY = "sk_test_tryton"
pytestmark = pytest.mark.retrytrap_explore


@pytest.fixture(scope="session")
def site():
    config = activate_modules("account_payment_stripe", create_company, create_chart)
    create_fiscalyear(today=datetime.date.today()).click("create_period")
    account = Model.get("account.payment.stripe.account")(
        name="Stripe", secret_key=KEY, publishable_key="pk_test"
    )
    account.save()
    Model.get("account.payment.journal")(
        name="Stripe", process_method="stripe", stripe_account=account
    ).save()
    Model.get("party.party")(name="Buyer").save()
    return config


@pytest.fixture
def in_transaction(site):
    """Calls a function of the model pool as the scheduler would. Unfinished records are given up afterwards."""

    def call(work):
        locks = {}
        while True:
            try:
                with Transaction().start(site.database_name, 0, context=site.context, **locks):
                    return work(Pool())
            except TransactionError as error:
                error.fix(locks)

    def give_up(pool):
        for name in "account.payment", "account.payment.stripe.refund":
            table = pool.get(name).__table__()
            Transaction().connection.cursor().execute(*table.update([table.state], ["failed"]))

    yield call
    call(give_up)


@pytest.fixture
def payment(in_transaction):
    token = stripe.Token.create(
        card={"number": "4242424242424242", "exp_month": 12, "exp_year": 2040}, api_key=KEY
    )

    def make(pool):
        [journal], [party] = (
            pool.get("account.payment.journal").search([]),
            pool.get("party.party").search([], limit=1),
        )
        values = {"journal": journal.id, "party": party.id, "kind": "receivable", "amount": Decimal(200)}
        Payment = pool.get("account.payment")
        [payment] = Payment.create([values | {"stripe_token": token.id, "stripe_chargeable": True}])
        table = Payment.__table__()
        Transaction().connection.cursor().execute(
            *table.update([table.state], ["processing"], where=table.id == payment.id)
        )
        return payment.id

    return in_transaction(make)


def charge(pool):
    pool.get("account.payment").stripe_charge()


def test_charge(payment, in_transaction, trial):
    trial.call(in_transaction, charge)


def test_partial_refund(payment, in_transaction, trial):
    def approve(pool):
        Refund = pool.get("account.payment.stripe.refund")
        refunds = Refund.create([{"payment": payment, "amount": Decimal(75)}])
        Refund.submit(refunds)
        Refund.approve(refunds)

    in_transaction(charge)
    in_transaction(approve)
    trial.call(in_transaction, lambda pool: pool.get("account.payment.stripe.refund").stripe_create())
