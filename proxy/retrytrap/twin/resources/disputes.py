"""Disputes, which the test cards open at once, and evidence, which settles them at once."""

from retrytrap.twin.errors import ApiError
from retrytrap.twin.events import emit
from retrytrap.twin.params import pick
from retrytrap.twin.periods import DAY
from retrytrap.twin.resources import balance
from retrytrap.twin.routing import route
from retrytrap.twin.shapes import snapshot
from retrytrap.twin.world import Obj, Transaction, assign

_FEE = 1500
_OPEN = ("needs_response", "warning_needs_response")
_OUTCOMES = {"winning_evidence": "won", "losing_evidence": "lost"}


def follow_capture(tx: Transaction, charge: Obj) -> None:
    follow_up = charge["_follow_up"]
    links = {"charge": charge["id"], "payment_intent": charge["payment_intent"]}
    if follow_up == "fraud warning":
        warning = tx.new(
            "radar.early_fraud_warning", links, actionable=True, fraud_type="made_with_stolen_card"
        )
        emit(tx, "radar.early_fraud_warning.created", warning)
    elif follow_up in ("fraudulent", "product_not_received", "inquiry"):
        inquiry = follow_up == "inquiry"
        dispute = tx.new(
            "dispute",
            links,
            amount=charge["amount_captured"],
            currency=charge["currency"],
            is_charge_refundable=inquiry,
            payment_method_details=_details(charge, "inquiry" if inquiry else "chargeback"),
            reason="fraudulent" if inquiry else follow_up,
            status=_OPEN[inquiry],
        )
        dispute["evidence_details"]["due_by"] = tx.now + 9 * DAY
        charge |= {"dispute": dispute["id"], "disputed": True}
        emit(tx, "charge.dispute.created", dispute)
        if not inquiry:
            _move_funds(tx, dispute, -1, "withdrawn")


def _details(charge: Obj, case: str) -> Obj | None:
    card = charge["payment_method_details"].get("card")
    return card and {"card": {"brand": card["brand"], "case_type": case}, "type": "card"}


def _move_funds(tx: Transaction, dispute: Obj, sign: int, verb: str) -> None:
    entry = balance.post(tx, dispute, "adjustment", sign * dispute["amount"], stripe_fee=_FEE * (sign < 0))
    dispute["balance_transactions"].append(snapshot(tx.linked(entry)))
    emit(tx, f"charge.dispute.funds_{verb}", dispute)


@route("POST /v1/disputes/{dispute}")
def respond(tx: Transaction, dispute: Obj) -> Obj:
    evidence = tx.params.get("evidence")
    if evidence and dispute["status"] not in _OPEN:
        raise ApiError("This dispute is already closed or under review.")
    assign(dispute, pick(tx.params, "evidence metadata"))
    dispute["evidence_details"]["has_evidence"] |= bool(evidence)
    submitted = tx.params.get("submit", bool(evidence))
    if submitted:
        dispute["evidence_details"]["submission_count"] += 1
        dispute["status"] = dispute["status"].replace("needs_response", "under_review")
    emit(tx, "charge.dispute.updated", dispute)
    answer = dict(dispute)  # the bank decides only after this answer
    if submitted and (outcome := _OUTCOMES.get(dispute["evidence"]["uncategorized_text"])):
        _close(tx, dispute, outcome)
    return answer


@route("POST /v1/disputes/{dispute}/close")
def concede(tx: Transaction, dispute: Obj) -> Obj:
    if dispute["status"] not in _OPEN:
        raise ApiError("This dispute is already closed or under review.")
    return _close(tx, dispute, "lost")


def _close(tx: Transaction, dispute: Obj, outcome: str) -> Obj:
    inquiry = dispute["status"].startswith("warning")
    dispute["status"] = "warning_closed" if inquiry else outcome
    if outcome == "won" and not inquiry:
        dispute["is_charge_refundable"] = True
        # The answer to the request shares this list, and must not show the new entry.
        dispute["balance_transactions"] = list(dispute["balance_transactions"])
        _move_funds(tx, dispute, 1, "reinstated")
    return emit(tx, "charge.dispute.closed", dispute)
