from decimal import Decimal

import graphene
import pytest
import stripe
from saleor.payment import ChargeStatus, TransactionKind, gateway
from saleor.payment.gateways.stripe.tests.conftest import payment_stripe_for_checkout, stripe_plugin  # noqa: F401
from saleor.payment.models import Payment
from saleor.plugins.manager import get_plugins_manager

KEY = "sk_test_saleor"
REFUND = "mutation($id: ID!) { orderRefund(id: $id, amount: 25) { errors { message } } }"


@pytest.fixture
def payment(request):
    request.getfixturevalue("stripe_plugin")(secret_api_key=KEY)
    return request.getfixturevalue("payment_stripe_for_checkout")


def pay(payment, order, *, captures):
    intent = stripe.PaymentIntent.create(
        amount=int(payment.total * 100),
        currency="usd",
        payment_method="pm_card_visa",
        confirm=True,
        capture_method="automatic" if captures else "manual",
        api_key=KEY,
    )
    payment.order, payment.checkout = order, None
    if captures:
        payment.charge_status, payment.captured_amount = ChargeStatus.FULLY_CHARGED, payment.total
    payment.save()
    kind = TransactionKind.CAPTURE if captures else TransactionKind.AUTH
    payment.transactions.create(
        kind=kind, token=intent.id, is_success=True, amount=payment.total, gateway_response={}
    )


def fetched(payment):
    return Payment.objects.get(pk=payment.pk)


def manager():
    return get_plugins_manager(allow_replica=False)


@pytest.mark.retrytrap_explore(skip=["rerun"])
def test_partial_refund(payment, order_with_lines, staff_api_client, permission_group_manage_orders, trial):
    pay(payment, order_with_lines, captures=True)
    permission_group_manage_orders.user_set.add(staff_api_client.user)

    def press_refund():
        answer = staff_api_client.post_graphql(
            REFUND, {"id": graphene.Node.to_global_id("Order", order_with_lines.pk)}
        )
        assert answer.json()["data"] == {"orderRefund": {"errors": []}}, answer.json()

    trial.call(press_refund)


@pytest.mark.retrytrap_explore
def test_refund_of_a_failed_checkout(payment, order_with_lines, channel_USD, trial):
    pay(payment, order_with_lines, captures=True)
    trial.call(lambda: gateway.payment_refund_or_void(fetched(payment), manager(), channel_USD.slug))


@pytest.mark.retrytrap_explore
def test_capture(payment, order_with_lines, channel_USD, trial):
    pay(payment, order_with_lines, captures=False)
    trial.call(lambda: gateway.capture(fetched(payment), manager(), channel_USD.slug, Decimal(25)))


@pytest.mark.retrytrap_explore(skip=["rerun"])
def test_checkout_with_a_saved_card(payment, customer_user, user_api_client, trial):
    customer = stripe.Customer.create(api_key=KEY)
    method = stripe.PaymentMethod.attach("pm_card_visa", customer=customer.id, api_key=KEY)
    customer_user.store_value_in_private_metadata({"SALEOR.PAYMENTS.STRIPE.customer_id": customer.id})
    customer_user.save()
    checkout = payment.checkout
    checkout.user = customer_user
    checkout.save()
    query = """mutation($id: ID, $data: JSONString) {
        checkoutComplete(id: $id, paymentData: $data) { errors { message } }
    }"""
    variables = {
        "id": graphene.Node.to_global_id("Checkout", checkout.pk),
        "data": f'{{"payment_method_id": "{method.id}", "off_session": true}}',
    }

    def press_pay():
        answer = user_api_client.post_graphql(query, variables)
        assert answer.json()["data"] == {"checkoutComplete": {"errors": []}}, answer.json()

    trial.call(press_pay)
