"""The usual fixtures: a session in a transaction that is rolled back, with rows that are only flushed."""

import os

import app
import pytest
import pytest_asyncio
import stripe
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

URL = os.environ.get("ALCHEMY_URL", "sqlite:///orders.db")
ASYNC_URL = os.environ.get("ALCHEMY_ASYNC_URL", "sqlite+aiosqlite:///orders.db")
search = pytest.mark.retrytrap_explore(only=["crash", "close", "copies"])
both = pytest.mark.parametrize("commits", [True, False], ids=["sound", "flawed"])


@pytest.fixture(scope="session")
def engine():
    app.Base.metadata.create_all(engine := create_engine(URL))
    yield engine
    app.Base.metadata.drop_all(engine)


@pytest.fixture
def order():
    return app.Order(charge=stripe.Charge.create(amount=20000, currency="usd", source="tok_visa").id)


@pytest.fixture
def session(engine):
    with engine.connect() as connection, connection.begin() as outer, Session(connection) as session:
        yield session
        outer.rollback()


@pytest_asyncio.fixture
async def async_session(engine):
    async_engine = create_async_engine(ASYNC_URL)
    async with async_engine.connect() as connection:
        outer = await connection.begin()
        yield AsyncSession(connection, expire_on_commit=False)
        await outer.rollback()
    await async_engine.dispose()


@search
@both
def test_session(session, order, commits, trial):
    session.add(order)
    session.flush()
    trial.call(app.refund, session, order.id, commits=commits)
    assert order.status == "claimed"


@search
@both
@pytest.mark.asyncio
async def test_async_session(async_session, order, commits, trial):
    async_session.add(order)
    await async_session.flush()
    await trial.call(app.refund_async, async_session, order, commits=commits)


@search
def test_flawed_race(engine, order, trial):
    with Session(engine, expire_on_commit=False) as session, session.begin():
        session.add(order)
    trial.call(app.check_then_claim, engine, order.id)
