"""Metered usage: meters and their events, and the usage records that came before them."""

from collections import defaultdict

from retrytrap.model.errors import Unsupported
from retrytrap.twin.amounts import at_least, checked_decimal
from retrytrap.twin.errors import ApiError
from retrytrap.twin.events import emit
from retrytrap.twin.ids import scrambled
from retrytrap.twin.listing import page_of
from retrytrap.twin.params import omit, refuse_unmodelled
from retrytrap.twin.periods import DAY, HOUR, clock_lead, time_within
from retrytrap.twin.resources import catalog
from retrytrap.twin.routing import route, take_clock_of
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction

METER, EVENT = "billing.meter", "billing.meter_event"


@route("POST /v1/billing/meters")
def create_meter(tx: Transaction) -> Obj:
    name = tx.params["event_name"]
    if any(tx.select(METER, event_name=name, status="active")):
        raise ApiError(f"An active meter already exists for event name '{name}'.", param="event_name")
    refuse_unmodelled(tx.params, "event_time_window")
    meter = tx.new(METER, tx.params, status="active", updated=tx.now)
    for field, key in ("customer_mapping", "stripe_customer_id"), ("value_settings", "value"):
        meter[field]["event_payload_key"] = meter[field]["event_payload_key"] or key
    meter["customer_mapping"]["type"] = "by_id"
    emit(tx, f"{METER}.created", meter)
    return meter


@route("POST /v1/billing/meters/{id}/deactivate", "POST /v1/billing/meters/{id}/reactivate")
def switch_meter(tx: Transaction, meter: Obj) -> Obj:
    is_on = tx.path.endswith("/reactivate")
    meter["status"] = "active" if is_on else "inactive"
    meter["status_transitions"] = {"deactivated_at": None if is_on else tx.now}
    emit(tx, f"{METER}.{'reactivated' if is_on else 'deactivated'}", meter)
    return meter


def _event_id(identifier: str) -> str:
    return f"mev_{scrambled(identifier, 24)}"


@route("POST /v1/billing/meter_events")
def create_event(tx: Transaction) -> Obj:
    """One that names no meter or no customer is taken all the same, and counts for nobody."""
    identifier, payload = tx.params.get("identifier") or tx.new_id("", 32), tx.params["payload"]
    if tx.find(EVENT, _event_id(identifier), deleted=True):
        raise ApiError(f"An event already exists with identifier {identifier}.")
    counted: Obj = {}
    if meter := next(tx.select(METER, event_name=tx.params["event_name"], status="active"), None):
        customer = payload.get(meter["customer_mapping"]["event_payload_key"])
        take_clock_of(tx, {"customer": customer})
        value = "1"
        if meter["default_aggregation"]["formula"] != "count":
            value = payload.get(meter["value_settings"]["event_payload_key"], "")
        number = checked_decimal(value, "payload")
        if number != int(number):
            raise Unsupported("usage that is not a whole number")
        counted = {"_meter": meter["id"], "_customer": customer, "_value": int(number)}
    now = tx.billing_time
    timestamp = time_within(tx, tx.params.get("timestamp") or now, "timestamp", now - 35 * DAY, now + 300)
    fields = {"identifier": identifier, "timestamp": timestamp, "_billed_to": [], **counted}
    return omit(snapshot(tx.new(EVENT, tx.params, id=_event_id(identifier), **fields)), "id")


@route("POST /v1/billing/meter_event_adjustments")
def cancel_event(tx: Transaction) -> Obj:
    identifier = (tx.params.get("cancel") or {}).get("identifier") or ""
    if event := tx.find(EVENT, _event_id(identifier)):
        event["_meter"] = None
    shown = {"object": "billing.meter_event_adjustment", "livemode": False, "status": "pending"}
    return shown | omit(tx.params, "expand")


def _aggregate(formula: str, reports: list[Obj]) -> int:
    """The reports are newest first."""
    values = [int(each["_value"]) for each in reports]
    if formula.startswith("last") and reports:
        return int(max(reports, key=lambda each: each["timestamp"])["_value"])
    return max(max(values, default=0) if formula == "max" else sum(values), 0)


@route("GET /v1/billing/meters/{id}/event_summaries")
def summaries(tx: Transaction, meter: Obj) -> Obj:
    start, end = tx.params["start_time"], tx.params["end_time"]
    width = {"hour": HOUR, "day": DAY}.get(tx.params.get("value_grouping_window") or "", end - start)
    windows: dict[int, list[Obj]] = defaultdict(list)
    for event in tx.select(EVENT, _meter=meter["id"], _customer=tx.params["customer"]):
        if start <= event["timestamp"] < end:
            windows[start + (event["timestamp"] - start) // width * width].append(event)
    rows = [
        {
            "id": f"mtrusg_{scrambled(meter['id'] + str(first), 24)}",
            "object": "billing.meter_event_summary",
            "aggregated_value": float(_aggregate(meter["default_aggregation"]["formula"], events)),
            "end_time": first + width,
            "livemode": False,
            "meter": meter["id"],
            "start_time": first,
        }
        for first, events in sorted((windows or {start: []}).items(), reverse=True)
    ]
    return page_of(tx, rows)


def _recorded(item: Obj) -> Obj:
    if not catalog.is_metered(item["price"]) or item["price"]["recurring"]["meter"]:
        raise ApiError("Usage records need a metered price that is not backed by a meter.")
    return item


@route("POST /v1/subscription_items/{subscription_item}/usage_records")
def create_record(tx: Transaction, item: Obj) -> Obj:
    _recorded(item)
    given, quantity = tx.params.get("timestamp"), at_least(0, tx.params["quantity"], "quantity")
    timestamp = given if isinstance(given, int) else tx.billing_time
    time_within(tx, timestamp, "timestamp", item["current_period_start"], item["current_period_end"])
    if tx.params.get("action") == "set":
        for earlier in tx.select("usage_record", subscription_item=item["id"], timestamp=timestamp):
            earlier["_value"] = 0
    fields = {"quantity": quantity, "subscription_item": item["id"], "timestamp": timestamp}
    return tx.new("usage_record", fields, _value=quantity, _billed_to=[])


@route("GET /v1/subscription_items/{subscription_item}/usage_record_summaries")
def record_summaries(tx: Transaction, item: Obj) -> Obj:
    """Of the current period only."""
    subscription = tx.linked(_recorded(item)["subscription"])
    summary = {
        "id": f"sis_{scrambled(item['id'], 24)}",
        "object": "usage_record_summary",
        "invoice": None,
        "livemode": False,
        "period": {"end": None, "start": subscription["current_period_start"]},
        "subscription_item": item["id"],
        "total_usage": unbilled(tx, subscription, item)[0],
    }
    return page_of(tx, [summary])


def unbilled(tx: Transaction, subscription: Obj, item: Obj) -> tuple[int, list[Obj]]:
    """The item's usage in the current period, and the reports that make it up."""
    recurring = item["price"]["recurring"]
    if recurring["meter"]:
        formula = tx.linked(recurring["meter"])["default_aggregation"]["formula"]
        reports = tx.select(EVENT, _meter=recurring["meter"], _customer=subscription["customer"])
    else:
        formula, reports = (
            recurring["aggregate_usage"],
            tx.select("usage_record", subscription_item=item["id"]),
        )
    if formula == "last_ever":
        return _aggregate(formula, list(reports)), []
    start, end = subscription["current_period_start"] - clock_lead(tx), subscription["current_period_end"]
    due = [
        each for each in reports if start <= each["timestamp"] < end and item["id"] not in each["_billed_to"]
    ]
    return _aggregate(formula, due), due
