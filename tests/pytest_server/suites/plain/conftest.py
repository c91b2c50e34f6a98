import sqlite3

import pytest
import stripe

stripe.api_key = "sk_test_plain"


@pytest.fixture(scope="session")
def customer():
    with open("set-ups.txt", "a") as file:
        file.write("customer\n")
    return stripe.Customer.create(source="tok_visa").id


@pytest.fixture
def charge(customer):
    return stripe.Charge.create(amount=20000, currency="usd", customer=customer).id


@pytest.fixture
def db():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table claims (charge, at)")
    yield connection
    connection.close()
