"""Every kind of object that the twin holds, and the plain routes that it gets without any code."""

from typing import NamedTuple


class Kind(NamedTuple):
    prefix: str
    path: str = ""  # of one object
    plain: str = ""  # which of create, list, get, update, delete and search need no rule of their own
    event: str = ""  # the plain routes emit this name's .created, .updated and .deleted
    length: int = 24  # of an id, after the prefix
    param: str = "id"  # what a 404 blames
    parent: str = ""  # the field that holds the first id in the path
    label: str = ""  # in "No such ...", if not the kind's name


READ = "list get"
EDIT = "list get update"
ALL = "create list get update delete"

KINDS = {
    "account": Kind("acct", "/v1/accounts/{account}", "get delete", length=16, param="account"),
    "apple_pay_domain": Kind(
        "apwc", "/v1/apple_pay/domains/{domain}", f"create {READ} delete", param="domain"
    ),
    "application_fee": Kind("fee", "/v1/application_fees/{id}", READ),
    "balance_transaction": Kind("txn", "/v1/balance_transactions/{id}", READ, label="balance transaction"),
    "bank_account": Kind("ba"),
    "billing_portal.configuration": Kind(
        "bpc", "/v1/billing_portal/configurations/{configuration}", f"create {EDIT}", param="configuration"
    ),
    "billing_portal.session": Kind("bps"),
    "card": Kind("card"),
    "charge": Kind("ch", "/v1/charges/{charge}", f"{EDIT} search", "charge"),
    "checkout.session": Kind("cs_test", "/v1/checkout/sessions/{session}", READ, length=58, param=""),
    "coupon": Kind("", "/v1/coupons/{coupon}", f"{EDIT} delete", "coupon", 8, "coupon"),
    "credit_note": Kind("cn", "/v1/credit_notes/{id}", EDIT, "credit_note"),
    "credit_note_line_item": Kind("cnli"),
    "customer": Kind("cus", "/v1/customers/{customer}", f"{READ} search", length=14),
    "customer_balance_transaction": Kind(
        "cbtxn", "/v1/customers/{customer}/balance_transactions/{transaction}", EDIT, parent="customer"
    ),
    "dispute": Kind("dp", "/v1/disputes/{dispute}", READ, param="dispute"),
    "ephemeral_key": Kind("ephkey"),
    "event": Kind("evt", "/v1/events/{id}", READ),
    "fee_refund": Kind("fr", "/v1/application_fees/{id}/refunds/{refund}", EDIT, parent="fee"),
    "invoice": Kind("in", "/v1/invoices/{invoice}", f"{READ} search", param="invoice"),
    "invoice_payment": Kind("inpay", "/v1/invoice_payments/{invoice_payment}", READ),
    "invoiceitem": Kind("ii", "/v1/invoiceitems/{invoiceitem}", READ, label="Invoice Item"),
    "item": Kind("li"),
    "line_item": Kind("il"),
    "payment_intent": Kind("pi", "/v1/payment_intents/{intent}", f"{READ} search", param="intent"),
    "payment_link": Kind("plink", "/v1/payment_links/{payment_link}", EDIT, "payment_link"),
    "payment_method": Kind(
        "pm", "/v1/payment_methods/{payment_method}", "get", param="payment_method", label="PaymentMethod"
    ),
    "payment_method_domain": Kind("pmd", "/v1/payment_method_domains/{payment_method_domain}", EDIT),
    "payout": Kind("po", "/v1/payouts/{payout}", EDIT, "payout", param="payout"),
    "person": Kind("person", "/v1/accounts/{account}/persons/{person}", ALL, "person", parent="account"),
    "plan": Kind("plan", "/v1/plans/{plan}", READ, length=14, param="plan"),
    "price": Kind("price", "/v1/prices/{price}", f"{READ} search", param="price"),
    "product": Kind("prod", "/v1/products/{id}", f"{EDIT} search", "product", 14),
    "radar.early_fraud_warning": Kind("issfr", "/v1/radar/early_fraud_warnings/{early_fraud_warning}", READ),
    "refund": Kind("re", "/v1/refunds/{refund}", EDIT, "refund"),
    "setup_intent": Kind("seti", "/v1/setup_intents/{intent}", READ, param="intent", label="setupintent"),
    "shipping_rate": Kind("shr", "/v1/shipping_rates/{shipping_rate_token}", f"create {EDIT}"),
    "subscription": Kind("sub", "/v1/subscriptions/{subscription_exposed_id}", "get search"),
    "subscription_item": Kind("si", "/v1/subscription_items/{item}", READ, length=14),
    "tax_id": Kind(
        "txi",
        "/v1/customers/{customer}/tax_ids/{id}",
        f"create {READ} delete",
        "customer.tax_id",
        parent="customer",
    ),
    "tax_rate": Kind("txr", "/v1/tax_rates/{tax_rate}", f"create {EDIT}", "tax_rate", param="tax_rate"),
    "token": Kind("tok", "/v1/tokens/{token}", "get", param="token"),
    "transfer": Kind("tr", "/v1/transfers/{transfer}", EDIT, "transfer"),
    "transfer_reversal": Kind("trr", "/v1/transfers/{transfer}/reversals/{id}", EDIT, parent="transfer"),
    "webhook_endpoint": Kind("we", "/v1/webhook_endpoints/{webhook_endpoint}", f"{READ} delete"),
}


class Sublist(NamedTuple):
    """A list inside an object, of the objects that point back at it."""

    kinds: str
    field: str
    until: str = "9999"  # from this API version on it appears only when expanded
    oldest_first: bool = False


SUBLISTS = {
    "account": {"external_accounts": Sublist("bank_account card", "account")},
    "application_fee": {"refunds": Sublist("fee_refund", "fee")},
    "charge": {"refunds": Sublist("refund", "charge", "2022-11-15")},
    "checkout.session": {"line_items": Sublist("item", "_owner", "", oldest_first=True)},
    "credit_note": {"lines": Sublist("credit_note_line_item", "_owner", oldest_first=True)},
    "customer": {
        "sources": Sublist("card bank_account", "customer", "2020-08-27"),
        "subscriptions": Sublist("subscription", "_subscriber", "2020-08-27"),
        "tax_ids": Sublist("tax_id", "customer", "2020-08-27"),
    },
    "invoice": {
        "lines": Sublist("line_item", "invoice", oldest_first=True),
        "payments": Sublist("invoice_payment", "invoice", ""),
    },
    "payment_intent": {"charges": Sublist("charge", "payment_intent", "2022-11-15")},
    "payment_link": {"line_items": Sublist("item", "_owner", "", oldest_first=True)},
    "subscription": {"items": Sublist("subscription_item", "subscription", oldest_first=True)},
    "transfer": {"reversals": Sublist("transfer_reversal", "transfer")},
}
