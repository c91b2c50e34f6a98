import stripe
from sqlalchemy import update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

stripe.api_key = "sk_test_alchemy"


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    charge: Mapped[str]
    status: Mapped[str] = mapped_column(default="paid")


def claim(order_id):
    return update(Order).where(Order.id == order_id, Order.status == "paid").values(status="claimed")


def refund(session, order_id, *, commits):
    try:
        if session.execute(claim(order_id)).rowcount:
            if commits:
                session.commit()
            stripe.Refund.create(charge=session.get(Order, order_id).charge, amount=7500)
    except stripe.StripeError:
        session.rollback()
        raise
    finally:
        session.commit()


async def refund_async(session, order, *, commits):
    try:
        if (await session.execute(claim(order.id))).rowcount:
            if commits:
                await session.commit()
            await stripe.Refund.create_async(charge=order.charge, amount=7500)
    finally:
        await session.commit()


def check_then_claim(engine, order_id):
    with Session(engine) as session:
        order = session.get(Order, order_id)
        if order.status == "paid":
            order.status = "claimed"
            session.commit()
            stripe.Refund.create(charge=order.charge, amount=7500)
