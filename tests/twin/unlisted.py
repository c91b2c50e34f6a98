"""What Stripe still accepts, as recordings of it show, though no recent SDK lists it."""

TEXT, NUMBER = "<str>", "<int>"


def texts(names):
    return dict.fromkeys(names.split(), TEXT)


ADDRESS = texts("address_city address_country address_line1 address_line2 address_state address_zip")
CARD = ADDRESS | texts("object number exp_month exp_year cvc name currency country") | {"metadata": "<map>"}
BANK = texts("account_holder_name account_holder_type account_number account_type routing_number")
SOURCE = CARD | BANK | {"=": TEXT}
CARD_DATA = {"card": texts("token number exp_month exp_year cvc"), "type": TEXT}
PAYING = {"payment_method_data": CARD_DATA, "source": TEXT, "save_payment_method": "<bool>"}
ACCOUNT = {
    "bank_account": SOURCE,
    "card": SOURCE,
    "external_account": SOURCE,
    "requested_capabilities": [TEXT],
}
ACCOUNT |= {"individual": texts("nationality")}
CUSTOMER = {"card": SOURCE, "source": SOURCE, "plan": TEXT}
SUBSCRIPTION = {"plan": TEXT, "quantity": NUMBER, "trial_from_plan": "<bool>", "tax_percent": "<float>"}
SUBSCRIPTION |= {"prorate": "<bool>"}
# What Stripe.js and its kin add.
BROWSER = texts("guid muid sid payment_user_agent referrer time_on_page pasted_fields")

# Routes that take the parameters of another, none of them required.
ALIASES = {
    "POST /v1/charges/{charge}/refund": "POST /v1/refunds",
    "POST /v1/charges/{charge}/refunds": "POST /v1/refunds",
    "GET /v1/charges/{charge}/refunds": "GET /v1/refunds",
    "GET /v1/charges/{charge}/refunds/{refund}": "GET /v1/refunds/{refund}",
    "POST /v1/customers/{customer}/bank_accounts/{id}/verify": "POST /v1/customers/*/sources/*/verify",
    **{
        f"{method} /v1/customers/*/{older}{rest}": f"{method} /v1/{newer}{rest}"
        for older, newer in (
            ("subscriptions", "subscriptions"),
            ("cards", "customers/*/sources"),
            ("bank_accounts", "customers/*/sources"),
        )
        for method, rest in (("GET", ""), ("POST", ""), ("GET", "/*"), ("POST", "/*"), ("DELETE", "/*"))
    },
}
UNLISTED = {
    "POST /v1/accounts": ACCOUNT,
    "POST /v1/accounts/{account}": ACCOUNT,
    "POST /v1/accounts/{account}/external_accounts": {"external_account": SOURCE},
    "POST /v1/charges": {"card": SOURCE, "source": SOURCE, "destination": {"=": TEXT}},
    "POST /v1/customers": CUSTOMER | {"id": TEXT},
    "POST /v1/customers/{customer}": CUSTOMER,
    "POST /v1/customers/{customer}/sources": {
        "bank_account": SOURCE,
        "card": SOURCE,
        "source": SOURCE,
        "!": [],
    },
    "POST /v1/payment_intents": PAYING,
    "POST /v1/payment_intents/{intent}": PAYING,
    "POST /v1/payment_intents/{intent}/confirm": PAYING | {"client_secret": TEXT},
    "POST /v1/payment_methods": BROWSER | {"card": {"exp_month": TEXT, "exp_year": TEXT}},
    "GET /v1/payment_pages/{session}": {"expand": [TEXT]},
    "POST /v1/payment_pages/{session}/confirm": {"expected_amount": NUMBER, "payment_method": TEXT},
    "POST /v1/plans": {"name": TEXT},
    "POST /v1/setup_intents": {"payment_method_data": CARD_DATA},
    "POST /v1/setup_intents/{intent}/confirm": {"payment_method_data": CARD_DATA, "client_secret": TEXT},
    "POST /v1/sources": BROWSER | {"card": CARD, "sepa_debit": {"iban": TEXT, "!": ["iban"]}},
    "POST /v1/subscriptions": SUBSCRIPTION,
    "POST /v1/subscriptions/{subscription}": SUBSCRIPTION,
    "POST /v1/tokens": BROWSER,
}
