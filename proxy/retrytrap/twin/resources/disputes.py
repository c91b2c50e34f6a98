"""Disputes, which the test cards open at once, and evidence, which settles them at once."""

from retrytrap.twin.failures import ApiError
from retrytrap.twin.render import emit, snapshot
from retrytrap.twin.resources import balance
from retrytrap.twin.routing import route
from retrytrap.twin.world import DAY, Obj, Transaction, assign, pick

_FEE = 1500
_OPEN = ("needs_response", "warning_needs_response")
_VERDICTS = {"winning_evidence": "won", "losing_evidence": "lost"}


def follow_capture(call: Transaction, charge: Obj) -> None:
    then, links = charge["_then"], {"charge": charge["id"], "payment_intent": charge["payment_intent"]}
    if then == "fraud warning":
        warning = call.new(
            "radar.early_fraud_warning", links, actionable=True, fraud_type="made_with_stolen_card"
        )
        emit(call, "radar.early_fraud_warning.created", warning)
    elif then in ("fraudulent", "product_not_received", "inquiry"):
        inquiry = then == "inquiry"
        dispute = call.new(
            "dispute",
            links,
            amount=charge["amount_captured"],
            currency=charge["currency"],
            is_charge_refundable=inquiry,
            reason="fraudulent" if inquiry else then,
            status=_OPEN[inquiry],
        )
        dispute["evidence_details"]["due_by"] = call.now + 9 * DAY
        charge |= {"dispute": dispute["id"], "disputed": True}
        emit(call, "charge.dispute.created", dispute)
        if not inquiry:
            _move_funds(call, dispute, -1, "withdrawn")


def _move_funds(call: Transaction, dispute: Obj, sign: int, verb: str) -> None:
    entry = balance.post(call, dispute, "adjustment", sign * dispute["amount"], stripe_fee=_FEE * (sign < 0))
    dispute["balance_transactions"].append(snapshot(call.linked(entry)))
    emit(call, f"charge.dispute.funds_{verb}", dispute)


@route("POST /v1/disputes/{dispute}")
def respond(call: Transaction, dispute: Obj) -> Obj:
    evidence = call.params.get("evidence")
    if evidence and dispute["status"] not in _OPEN:
        raise ApiError("This dispute is already closed or under review.")
    assign(dispute, pick(call.params, "evidence metadata"))
    dispute["evidence_details"]["has_evidence"] |= bool(evidence)
    submitted = call.params.get("submit", bool(evidence))
    if submitted:
        dispute["evidence_details"]["submission_count"] += 1
        dispute["status"] = dispute["status"].replace("needs_response", "under_review")
    emit(call, "charge.dispute.updated", dispute)
    answer = dict(dispute)  # the bank decides only after this answer
    if submitted and (verdict := _VERDICTS.get(dispute["evidence"]["uncategorized_text"])):
        _close(call, dispute, verdict)
    return answer


@route("POST /v1/disputes/{dispute}/close")
def concede(call: Transaction, dispute: Obj) -> Obj:
    if dispute["status"] not in _OPEN:
        raise ApiError("This dispute is already closed or under review.")
    return _close(call, dispute, "lost")


def _close(call: Transaction, dispute: Obj, verdict: str) -> Obj:
    inquiry = dispute["status"].startswith("warning")
    dispute["status"] = "warning_closed" if inquiry else verdict
    if verdict == "won" and not inquiry:
        dispute["is_charge_refundable"] = True
        dispute["balance_transactions"] = list(dispute["balance_transactions"])
        _move_funds(call, dispute, 1, "reinstated")
    emit(call, "charge.dispute.closed", dispute)
    return dispute
