"""Subscription schedules: phases that change a subscription when their time comes."""

from collections.abc import Iterator

from retrytrap.formats.forms import Params
from retrytrap.twin.errors import ApiError, Invalid, exclusive
from retrytrap.twin.events import emit, emitting, on
from retrytrap.twin.params import omit, pick, refuse_unmodelled
from retrytrap.twin.periods import after, check_interval, checked_time
from retrytrap.twin.resources import billing_cycles, catalog, subscription_changes, subscriptions
from retrytrap.twin.resources.billing_cycles import Behavior
from retrytrap.twin.routing import route
from retrytrap.twin.timers import Timer, timers_of
from retrytrap.twin.world import Obj, Transaction, assign

KIND = "subscription_schedule"
_PASSED_ON = """add_invoice_items application_fee_percent automatic_tax billing_thresholds collection_method
    coupon default_payment_method description metadata on_behalf_of transfer_data"""


@route("POST /v1/subscription_schedules")
def create(tx: Transaction) -> Obj:
    params = tx.params
    refuse_unmodelled(params, "pause_schedules")
    subscription = tx.given("subscription", "from_subscription")
    if subscription and (others := pick(params, "customer phases start_date")):
        raise exclusive("from_subscription", *others)
    customer = subscription["customer"] if subscription else tx.need("customer")
    schedule = tx.new(
        KIND,
        {"end_behavior": "release"} | pick(params, "billing_mode default_settings end_behavior metadata"),
        customer=tx.get("customer", customer, "customer")["id"],
        status="not_started",
    )
    with emitting(tx, f"{KIND}.created", schedule):
        if subscription:
            _take_over(tx, schedule, subscription)
        else:
            _set_phases(tx, schedule, tx.need("phases"), _time(tx, params.get("start_date"), "start_date"))
            _start_if_due(tx, schedule)
    return schedule


def _time(tx: Transaction, given: object, param: str) -> int:
    return tx.billing_time if given in (None, "now") else checked_time(given, param)


def _take_over(tx: Transaction, schedule: Obj, subscription: Obj) -> None:
    if subscription["schedule"]:
        raise ApiError(
            f"You cannot migrate a subscription that is already attached to a schedule: `{subscription['schedule']}`."
        )
    if subscription["status"] in ("incomplete", *subscriptions.ENDED):
        raise ApiError(f"You cannot migrate a subscription that is in the `{subscription['status']}` status.")

    def terms_of(holder: Obj, rates: str) -> Obj:
        ids = [rate["id"] for rate in holder[rates]]
        return {"discounts": [{"discount": id} for id in holder["discounts"]], rates: ids}

    phase = terms_of(subscription, "default_tax_rates") | {
        "end_date": subscription["current_period_end"],
        "items": [
            pick(item, "metadata quantity") | terms_of(item, "tax_rates") | {"price": item["price"]["id"]}
            for item in billing_cycles.items_of(tx, subscription)
        ],
        "trial_end": subscription["trial_end"] if subscription["status"] == "trialing" else None,
    }
    _set_phases(tx, schedule, [phase], subscription["current_period_start"])
    assign(schedule, {"default_settings": pick(subscription, "collection_method default_payment_method")})
    schedule |= {
        "status": "active",
        "subscription": subscription["id"],
        "billing_mode": subscription["billing_mode"],
    }
    schedule["current_phase"] = pick(schedule["phases"][0], "start_date end_date")
    with emitting(tx, subscriptions.UPDATED, subscription):
        subscription["schedule"] = schedule["id"]


def _set_phases(tx: Transaction, schedule: Obj, given: list[Params], start: int) -> None:
    """Sets the phases. `_phases` holds them as they were asked for, and `phases` as Stripe shows them."""
    schedule |= {"phases": [], "_phases": []}
    for index, asked in enumerate(given):
        place = f"phases[{index}]"
        if asked.get("start_date") and _time(tx, asked["start_date"], f"{place}[start_date]") != start:
            raise Invalid("Each phase must start where the one before it ends.", param=f"{place}[start_date]")
        phase: Params = asked | {
            name: [
                _with_price(tx, each, f"{place}[{name}][{n}]") for n, each in enumerate(asked.get(name) or ())
            ]
            for name in ("items", "add_invoice_items")
        }
        price = tx.get("price", phase["items"][0]["price"]) if phase["items"] else None
        if not price or not price["recurring"]:
            raise Invalid("A phase needs a recurring price.", param=f"{place}[items]")
        phase |= {"start_date": start, "end_date": _end_of(tx, phase, price["recurring"], start, place)}
        if phase.get("trial") or phase.get("trial_end"):
            phase["trial_end"] = _time(tx, phase.get("trial_end") or phase["end_date"], f"{place}[trial_end]")
        items = [catalog.with_tax_rates(tx, each) | {"plan": each["price"]} for each in phase["items"]]
        shown = {"currency": price["currency"], "metadata": {}, "proration_behavior": "create_prorations"}
        schedule["phases"].append(shown | catalog.with_tax_rates(tx, phase) | {"items": items})
        schedule["_phases"].append(phase)
        start = phase["end_date"]


def _with_price(tx: Transaction, given: Params, place: str) -> Params:
    price = catalog.price_for(tx, given, place)
    quantity = {} if catalog.is_metered(price) or given.get("quantity") is not None else {"quantity": 1}
    return omit(given, "plan price_data") | {"price": price["id"]} | quantity


def _end_of(tx: Transaction, phase: Params, recurring: Params, start: int, place: str) -> int:
    if phase.get("end_date"):
        end = _time(tx, phase["end_date"], f"{place}[end_date]")
    else:
        count = recurring["interval_count"] * (phase.get("iterations") or 1)
        length = phase.get("duration") or {"interval": recurring["interval"], "interval_count": count}
        check_interval(length, place, years=100)
        end = after(start, length)
    if end < start:
        raise Invalid("A phase must end after it starts.", param=f"{place}[end_date]")
    return checked_time(end, f"{place}[end_date]")


def _current(tx: Transaction, schedule: Obj) -> Params:
    """Finds the phase that holds the present time, and makes it the schedule's `current_phase`."""
    phases: list[Params] = schedule["_phases"]
    for phase in phases:
        if phase["start_date"] <= tx.billing_time < phase["end_date"]:
            schedule["current_phase"] = pick(phase, "start_date end_date")
            return phase
    raise Invalid("One of the phases must hold the present time.", param="phases")


def _terms(tx: Transaction, schedule: Obj, phase: Params) -> Params:
    """The phase as parameters of its subscription. What it leaves out, the subscription loses."""
    settings = schedule["default_settings"]
    terms = pick(settings, _PASSED_ON) | pick(phase, _PASSED_ON)
    terms |= {name: phase.get(name) for name in ("default_tax_rates", "discounts")}
    for holder in (settings, phase):
        terms |= pick(holder.get("invoice_settings") or {}, "days_until_due")
    if (phase.get("trial_end") or 0) > tx.billing_time:
        terms["trial_end"] = phase["trial_end"]
    is_last = phase is schedule["_phases"][-1]
    return terms | {
        "cancel_at": phase["end_date"] if is_last and schedule["end_behavior"] == "cancel" else None
    }


def _start_if_due(tx: Transaction, schedule: Obj) -> None:
    if schedule["phases"][0]["start_date"] > tx.billing_time:
        return
    with emitting(tx, f"{KIND}.updated", schedule):
        phase = _current(tx, schedule)
        terms = _terms(tx, schedule, phase) | {"items": phase["items"], "schedule": schedule["id"]}
        subscription = subscriptions.subscribe(tx, tx.linked(schedule["customer"]), terms, "later")
        schedule |= {"status": "active", "subscription": subscription["id"]}
        schedule["billing_mode"] = subscription["billing_mode"]


def _apply(tx: Transaction, schedule: Obj, extra: Params, behavior: Behavior) -> None:
    """Brings the subscription in line with the current phase."""
    phase, subscription = _current(tx, schedule), tx.linked(schedule["subscription"])
    held = {item["price"]["id"]: item["id"] for item in billing_cycles.items_of(tx, subscription)}
    items = [{"tax_rates": None} | item | {"id": held.pop(item["price"], None)} for item in phase["items"]]
    terms = _terms(tx, schedule, phase) | extra
    terms["items"] = items + [{"id": id, "deleted": True} for id in held.values()]
    if subscription["status"] == "trialing" and subscription["trial_end"] > tx.billing_time:
        terms.setdefault("trial_end", "now")
    subscription_changes.change(tx, subscription, terms, behavior)


def _next_phase(tx: Transaction, schedule: Obj) -> None:
    with emitting(tx, f"{KIND}.updated", schedule):
        phase = _current(tx, schedule)
        anchor = phase.get("billing_cycle_anchor") or schedule["default_settings"].get("billing_cycle_anchor")
        restarts = anchor == "phase_start" and not phase.get("trial_end")
        extra = {"billing_cycle_anchor": "now", "trial_end": "now"} if restarts else {}
        _apply(tx, schedule, extra | pick(phase, "proration_behavior"), "later")


def _running(schedule: Obj, verb: str) -> Obj:
    if schedule["status"] not in ("not_started", "active"):
        raise ApiError(
            f"You cannot {verb} a subscription schedule that is currently in the `{schedule['status']}` status."
        )
    return schedule


@route("POST /v1/subscription_schedules/{schedule}")
def update(tx: Transaction, schedule: Obj) -> Obj:
    params = tx.params
    refuse_unmodelled(params, "pause_schedules")
    with emitting(tx, f"{KIND}.updated", _running(schedule, "update")):
        assign(schedule, pick(params, "default_settings end_behavior metadata"))
        if phases := params.get("phases"):
            start = phases[0].get("start_date")
            if not start:
                raise Invalid("The first phase needs a `start_date`.", param="phases[0][start_date]")
            _set_phases(tx, schedule, phases, _time(tx, start, "phases[0][start_date]"))
        if schedule["status"] == "not_started":
            _start_if_due(tx, schedule)
        elif phases or params.get("end_behavior"):
            extra = pick(params, "proration_behavior") | ({} if phases else {"add_invoice_items": None})
            _apply(tx, schedule, extra, "allow_incomplete")
    return schedule


def _finish(tx: Transaction, schedule: Obj, status: str) -> None:
    schedule |= {"status": status, f"{status}_at": tx.billing_time, "current_phase": None}
    emit(tx, f"{KIND}.{status}", schedule)


@route("POST /v1/subscription_schedules/{schedule}/release")
def release(tx: Transaction, schedule: Obj) -> Obj:
    if subscription := tx.follow(_running(schedule, "release")["subscription"]):
        with emitting(tx, subscriptions.UPDATED, subscription):
            subscription["schedule"] = None
            if schedule["end_behavior"] == "cancel" and not tx.params.get("preserve_cancel_date"):
                subscription_changes.change(tx, subscription, {"cancel_at": None}, "later")
    schedule |= {"released_subscription": schedule["subscription"], "subscription": None}
    _finish(tx, schedule, "released")
    return schedule


@route("POST /v1/subscription_schedules/{schedule}/cancel")
def cancel(tx: Transaction, schedule: Obj) -> Obj:
    _finish(tx, _running(schedule, "cancel"), "canceled")
    if subscription := tx.follow(schedule["subscription"]):
        prorates, invoices_now = (tx.params.get(name) is not False for name in ("prorate", "invoice_now"))
        subscriptions.end(tx, subscription, prorates=prorates, invoices_now=invoices_now)
    return schedule


@on("customer.subscription.deleted")
def _on_subscription_end(tx: Transaction, subscription: Obj) -> None:
    schedule = tx.follow(subscription["schedule"])
    if schedule and schedule["status"] == "active":
        _finish(
            tx, schedule, "completed" if tx.billing_time >= schedule["phases"][-1]["end_date"] else "canceled"
        )


@on("customer.deleted")
def _on_customer_deleted(tx: Transaction, customer: Obj) -> None:
    for schedule in tx.select(KIND, customer=customer["id"], status="not_started"):
        _finish(tx, schedule, "canceled")


@timers_of(KIND)
def _timers(tx: Transaction, schedule: Obj) -> Iterator[Timer]:
    if schedule["status"] == "not_started":
        yield schedule["phases"][0]["start_date"], _start_if_due
    elif schedule["status"] == "active":
        end = schedule["current_phase"]["end_date"]
        if end < schedule["phases"][-1]["end_date"]:
            yield end, _next_phase
        elif schedule["end_behavior"] != "cancel":  # otherwise it ends when its subscription is cancelled
            yield end, _complete


def _complete(tx: Transaction, schedule: Obj) -> None:
    schedule["completed_at"] = tx.billing_time
    emit(tx, f"{KIND}.completed", release(tx, schedule))
