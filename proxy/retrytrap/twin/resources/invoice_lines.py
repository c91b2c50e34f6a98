"""An invoice's lines, the invoice items that most of them come from, and the totals that follow."""

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.amounts import checked_currency
from retrytrap.twin.errors import ApiError, exclusive, missing
from retrytrap.twin.events import emit, emitting
from retrytrap.twin.params import omit, pick, pick_with_empty, refuse_unmodelled
from retrytrap.twin.resources import catalog, discounts, totals, usage
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction, assign, no_such, remove

_PRICES = "price pricing price_data"
_AMOUNTS = "amount unit_amount unit_amount_decimal"


def require_status(invoice: Obj, statuses: str, verb: str, code: str | None = None) -> Obj:
    if invoice["status"] not in statuses.split():
        raise ApiError(
            f"You cannot {verb} invoice {invoice['id']}, because it is {invoice['status']}.", code=code
        )
    return invoice


def _editable(invoice: Obj) -> Obj:
    return require_status(invoice, "draft", "change the lines of", "invoice_not_editable")


def lines_of(tx: Transaction, invoice: Obj) -> list[Obj]:
    return [line for line in map(tx.linked, invoice["_lines"]) if "_deleted" not in line]


def add_line(tx: Transaction, invoice: Obj, line: Params) -> None:
    """Adds a line. The caller must then call `add_up` to update the invoice's totals."""
    if line["currency"] != invoice["currency"] and lines_of(tx, invoice):
        raise ApiError("You cannot combine currencies on a single invoice.")
    invoice["currency"] = line["currency"]
    invoice["_lines"].append(_describe(tx.new("line_item", invoice=invoice["id"]), line)["id"])


def _describe(line: Obj, source: Params) -> Obj:
    assign(line, {"metadata": None})
    assign(line, omit(source, "object parent invoice proration_details"))
    kind = "subscription_item_details" if line["subscription_item"] else "invoice_item_details"
    details = pick(line, "invoice_item proration subscription subscription_item")
    line |= {"parent": {"type": kind, kind: details}, "quantity_decimal": str(line["quantity"])}
    return line


def _line_of(item: Obj) -> Obj:
    return snapshot(item) | {"invoice_item": item["id"], "type": "invoiceitem"}


def bill_item(tx: Transaction, invoice: Obj, item: Obj) -> None:
    item["invoice"] = invoice["id"]
    add_line(tx, invoice, _line_of(item))


def add_up(tx: Transaction, invoice: Obj, *, spends_credit: bool = False) -> None:
    lines, customer = lines_of(tx, invoice), tx.linked(invoice["customer"])
    totals.apply_discounts(tx, lines, invoice["discounts"])
    if spends_credit:
        usage.spend_credit(tx, customer["id"], lines)
    totals.apply_tax(lines, invoice["default_tax_rates"], customer["tax_exempt"])
    invoice |= totals.sums(lines)
    invoice["amount_due"] = invoice["amount_remaining"] = max(
        invoice["total"] + invoice["starting_balance"], 0
    )


@route("POST /v1/invoiceitems")
def create_item(tx: Transaction) -> Obj:
    customer, invoice = tx.required("customer"), tx.given("invoice")
    tx.given("subscription")
    if invoice and invoice["customer"] != customer["id"]:
        raise ApiError(f"Invoice {invoice['id']} belongs to another customer.", param="invoice")
    item = new_item(tx, customer, tx.params, "", invoice and _editable(invoice))
    if invoice:
        add_up(tx, invoice)
    return item


def new_item(tx: Transaction, customer: Obj, given: Params, place: str, invoice: Obj | None = None) -> Obj:
    """Creates an invoice item. Without an invoice, it waits for the customer's next one."""
    now = tx.billing_time
    currency = given.get("currency") or (invoice or customer)["currency"] or "usd"
    item = tx.new("invoiceitem", currency=checked_currency(currency), customer=customer["id"], date=now)
    item |= {"period": {"start": now, "end": now}, "quantity": 1, "subscription": given.get("subscription")}
    if not pick(given, f"{_PRICES} {_AMOUNTS}"):
        raise missing("amount")
    _set_terms(tx, item, given, place)
    customer["currency"] = customer["currency"] or item["currency"]
    item["discountable"] = item["amount"] >= 0 if given.get("discountable") is None else given["discountable"]
    return publish_item(tx, item, invoice)


def publish_item(tx: Transaction, item: Obj, invoice: Obj | None = None) -> Obj:
    if item["subscription"]:
        details = pick(item, "subscription subscription_item")
        item["parent"] = {"type": "subscription_details", "subscription_details": details}
    if invoice:
        bill_item(tx, invoice, item)
    return emit(tx, "invoiceitem.created", item)


def _set_terms(tx: Transaction, item: Obj, given: Params, place: str) -> None:
    refuse_unmodelled(given, "quantity_decimal tax_amounts")
    plain = pick_with_empty(given, "description metadata tax_rates")
    assign(item, catalog.with_tax_rates(tx, plain) | pick(given, "discountable quantity"))
    if all(isinstance(time, int) for time in (given.get("period") or {"": None}).values()):
        item["period"] = given["period"]
    price = item["price"]
    if pick(given, _PRICES):
        price = catalog.price_for(tx, given, place)
        if price["recurring"]:
            raise ApiError("This field only accepts prices with `type=one_time`.", param="price")
        item["description"] = item["description"] or catalog.product_name(tx, price)
    elif amounts := pick(given, _AMOUNTS):
        if "amount" in amounts and given.get("quantity") not in (None, 1):
            raise exclusive("amount", "quantity")
        item["quantity"] = 1 if "amount" in amounts else item["quantity"]
        terms = {"currency": item["currency"], "unit_amount_decimal": str(amounts[min(amounts)])}
        product = {"name": item["description"] or "Invoice item"}
        price = catalog.new_price(tx, terms | {"product_data": product}, inline=True)
    if pick(given, f"{_PRICES} {_AMOUNTS} quantity"):
        item |= catalog.priced_by(tx, price) | pick(price, "currency unit_amount unit_amount_decimal")
        item |= {"amount": catalog.cost(price, item["quantity"]), "quantity_decimal": str(item["quantity"])}
    discounts.take(tx, item, given, item["customer"])


@route("POST /v1/invoiceitems/{invoiceitem}")
def update_item(tx: Transaction, item: Obj) -> Obj:
    _set_terms(tx, item, tx.params, "")
    return _rebill(tx, item)


@route("DELETE /v1/invoiceitems/{invoiceitem}")
def delete_item(tx: Transaction, item: Obj) -> Obj:
    return emit(tx, "invoiceitem.deleted", _rebill(tx, remove(item)))


def _rebill(tx: Transaction, item: Obj) -> Obj:
    if item["invoice"]:
        invoice = _editable(tx.linked(item["invoice"]))
        line = next(line for line in lines_of(tx, invoice) if line["invoice_item"] == item["id"])
        _describe(remove(line) if "_deleted" in item else line, _line_of(item))
        add_up(tx, invoice)
    return item


@route(*(f"POST /v1/invoices/{{invoice}}/{verb}_lines" for verb in ("add", "update", "remove")))
def edit_lines(tx: Transaction, invoice: Obj) -> Obj:
    with emitting(tx, "invoice.updated", _editable(invoice)):
        for index, given in enumerate(tx.params["lines"]):
            _edit_line(tx, invoice, given, f"lines[{index}]")
        if "invoice_metadata" in tx.params:
            assign(invoice, {"metadata": tx.params["invoice_metadata"]})
        add_up(tx, invoice)
    return invoice


def _edit_line(tx: Transaction, invoice: Obj, given: Params, place: str) -> None:
    if given.get("id"):
        line = tx.find("line_item", given["id"])
        if not line or line["invoice"] != invoice["id"]:
            raise no_such("line_item", given["id"], "lines")
        if not (item := tx.follow(line["invoice_item"])):
            raise Unsupported("changes to a subscription's own line")
        if given.get("behavior") == "delete":
            delete_item(tx, item)
        elif given.get("behavior") == "unassign":
            item["invoice"] = None
            remove(line)
        else:
            _set_terms(tx, item, given, place)
            _describe(line, _line_of(item))
    elif given.get("invoice_item"):
        item = tx.get("invoiceitem", given["invoice_item"], f"{place}[invoice_item]")
        if item["invoice"] or item["customer"] != invoice["customer"]:
            raise ApiError(f"Invoice item {item['id']} is not pending for this customer.", param=place)
        bill_item(tx, invoice, item)
    else:
        new_item(tx, tx.linked(invoice["customer"]), given, place, invoice)


@route("POST /v1/invoices/{invoice}/lines/{line_item_id}")
def update_line(tx: Transaction, invoice: Obj, id: str) -> Obj:
    _edit_line(tx, _editable(invoice), tx.params | {"id": id}, "")
    add_up(tx, invoice)
    return tx.linked(id)
