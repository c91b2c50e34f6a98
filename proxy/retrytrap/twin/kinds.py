"""Every kind of object that the twin holds, and the plain routes that it gets without any code."""

from typing import NamedTuple


class ObjectKind(NamedTuple):
    prefix: str
    path: str = ""  # the path of one object
    plain: str = ""  # which of create, list, get, update, delete and search need no rule of their own
    event: str = ""  # the plain routes emit this name's .created, .updated and .deleted
    length: int = 24  # of an id, after the prefix
    param: str = "id"  # the `param` of the error when an id in the path is unknown
    parent: str = ""  # the field that holds the first id in the path
    label: str = ""  # what "No such ..." calls it, if not the kind's name


READ = "list get"
EDIT = "list get update"
ALL = "create list get update delete"

KINDS = {
    "account": ObjectKind("acct", "/v1/accounts/{account}", "get", length=16, param="account"),
    "apple_pay_domain": ObjectKind(
        "apwc", "/v1/apple_pay/domains/{domain}", f"create {READ} delete", param="domain"
    ),
    "application_fee": ObjectKind("fee", "/v1/application_fees/{id}", READ),
    "balance": ObjectKind("bal"),
    "balance_transaction": ObjectKind(
        "txn", "/v1/balance_transactions/{id}", READ, label="balance transaction"
    ),
    "bank_account": ObjectKind("ba"),
    "billing.credit_balance_transaction": ObjectKind(
        "cbtxn_test", "/v1/billing/credit_balance_transactions/{id}", READ
    ),
    "billing.credit_grant": ObjectKind(
        "credgr_test", "/v1/billing/credit_grants/{id}", EDIT, "billing.credit_grant"
    ),
    "billing.meter": ObjectKind("mtr_test", "/v1/billing/meters/{id}", EDIT, "billing.meter"),
    "billing.meter_event": ObjectKind("mev"),
    "billing_portal.configuration": ObjectKind(
        "bpc",
        "/v1/billing_portal/configurations/{configuration}",
        f"create {EDIT}",
        "billing_portal.configuration",
        param="configuration",
    ),
    "billing_portal.session": ObjectKind("bps"),
    "capability": ObjectKind("cap"),
    "card": ObjectKind("card"),
    "charge": ObjectKind("ch", "/v1/charges/{charge}", f"{EDIT} search", "charge"),
    "checkout.session": ObjectKind("cs_test", "/v1/checkout/sessions/{session}", READ, length=58, param=""),
    "coupon": ObjectKind("", "/v1/coupons/{coupon}", f"{EDIT} delete", "coupon", 8, "coupon"),
    "credit_note": ObjectKind("cn", "/v1/credit_notes/{id}", EDIT, "credit_note"),
    "credit_note_line_item": ObjectKind("cnli"),
    "customer": ObjectKind("cus", "/v1/customers/{customer}", f"{READ} search", length=14),
    "customer_balance_transaction": ObjectKind(
        "cbtxn", "/v1/customers/{customer}/balance_transactions/{transaction}", EDIT, parent="customer"
    ),
    "discount": ObjectKind("di"),
    "dispute": ObjectKind("dp", "/v1/disputes/{dispute}", READ, param="dispute"),
    "entitlements.feature": ObjectKind("feat_test", "/v1/entitlements/features/{id}", f"create {EDIT}"),
    "ephemeral_key": ObjectKind("ephkey"),
    "event": ObjectKind("evt", "/v1/events/{id}", READ),
    "fee_refund": ObjectKind("fr", "/v1/application_fees/{id}/refunds/{refund}", EDIT, parent="fee"),
    "file": ObjectKind("file", "/v1/files/{file}", READ, param="file"),
    "file_link": ObjectKind("link", "/v1/file_links/{link}", EDIT, param="link"),
    "invoice": ObjectKind("in", "/v1/invoices/{invoice}", f"{READ} search", param="invoice"),
    "invoice_payment": ObjectKind("inpay", "/v1/invoice_payments/{invoice_payment}", READ),
    "invoiceitem": ObjectKind("ii", "/v1/invoiceitems/{invoiceitem}", READ, label="Invoice Item"),
    "item": ObjectKind("li"),
    "line_item": ObjectKind("il"),
    "payment_intent": ObjectKind("pi", "/v1/payment_intents/{intent}", f"{READ} search", param="intent"),
    "payment_link": ObjectKind("plink", "/v1/payment_links/{payment_link}", READ),
    "payment_method": ObjectKind(
        "pm", "/v1/payment_methods/{payment_method}", param="payment_method", label="PaymentMethod"
    ),
    "payment_method_domain": ObjectKind("pmd", "/v1/payment_method_domains/{payment_method_domain}", EDIT),
    "payout": ObjectKind("po", "/v1/payouts/{payout}", EDIT, "payout", param="payout"),
    "person": ObjectKind(
        "person", "/v1/accounts/{account}/persons/{person}", ALL, "person", parent="account"
    ),
    "plan": ObjectKind("plan", "/v1/plans/{plan}", READ, length=14, param="plan"),
    "price": ObjectKind("price", "/v1/prices/{price}", f"{READ} search", param="price"),
    "product": ObjectKind("prod", "/v1/products/{id}", f"{EDIT} search", "product", 14),
    "product_feature": ObjectKind(
        "prodft", "/v1/products/{product}/features/{id}", f"{READ} delete", parent="_product"
    ),
    "promotion_code": ObjectKind(
        "promo", "/v1/promotion_codes/{promotion_code}", EDIT, "promotion_code", label="promotion code"
    ),
    "radar.early_fraud_warning": ObjectKind(
        "issfr", "/v1/radar/early_fraud_warnings/{early_fraud_warning}", READ
    ),
    "refund": ObjectKind("re", "/v1/refunds/{refund}", EDIT, "refund"),
    "setup_intent": ObjectKind(
        "seti", "/v1/setup_intents/{intent}", READ, param="intent", label="setupintent"
    ),
    "shipping_rate": ObjectKind("shr", "/v1/shipping_rates/{shipping_rate_token}", f"create {EDIT}"),
    "source": ObjectKind("src", "/v1/sources/{source}", "get update", param="source"),
    "subscription": ObjectKind(
        "sub", "/v1/subscriptions/{subscription_exposed_id}", "get search", parent="customer"
    ),
    "subscription_item": ObjectKind("si", "/v1/subscription_items/{item}", READ, length=14),
    "subscription_schedule": ObjectKind(
        "sub_sched", "/v1/subscription_schedules/{schedule}", READ, label="subscription schedule"
    ),
    "tax_id": ObjectKind(
        "txi",
        "/v1/customers/{customer}/tax_ids/{id}",
        f"create {READ} delete",
        "customer.tax_id",
        parent="customer",
    ),
    "tax_rate": ObjectKind("txr", "/v1/tax_rates/{tax_rate}", EDIT, "tax_rate", param="tax_rate"),
    "test_helpers.test_clock": ObjectKind(
        "clock", "/v1/test_helpers/test_clocks/{test_clock}", READ, label="billingclock"
    ),
    "token": ObjectKind("tok", "/v1/tokens/{token}", "get", param="token"),
    "transfer": ObjectKind("tr", "/v1/transfers/{transfer}", EDIT, "transfer"),
    "transfer_reversal": ObjectKind(
        "trr", "/v1/transfers/{transfer}/reversals/{id}", EDIT, parent="transfer"
    ),
    "usage_record": ObjectKind("mbur"),
    "webhook_endpoint": ObjectKind("we", "/v1/webhook_endpoints/{webhook_endpoint}", f"{READ} delete"),
}


# Fields that appear only when expanded.
ON_REQUEST = {
    "coupon": ("applies_to", "currency_options"),
    "plan": ("tiers",),
    "price": ("currency_options", "tiers"),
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
        "sources": Sublist("card source bank_account", "customer", "2020-08-27"),
        "subscriptions": Sublist("subscription", "_subscriber", "2020-08-27"),
        "tax_ids": Sublist("tax_id", "customer", "2020-08-27"),
    },
    "file": {"links": Sublist("file_link", "file")},
    "invoice": {
        "lines": Sublist("line_item", "invoice", oldest_first=True),
        "payments": Sublist("invoice_payment", "invoice", ""),
    },
    "payment_intent": {"charges": Sublist("charge", "payment_intent", "2022-11-15")},
    "payment_link": {"line_items": Sublist("item", "_owner", "", oldest_first=True)},
    "subscription": {"items": Sublist("subscription_item", "subscription", oldest_first=True)},
    "transfer": {"reversals": Sublist("transfer_reversal", "transfer")},
}
