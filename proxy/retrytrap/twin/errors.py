"""Stripe's error envelope."""

from typing import Any


class ApiError(Exception):
    """An error that Stripe would answer. The request changes nothing, unless `commits` is set."""

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        status: int = 400,
        commits: bool = False,
        **details: Any,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.commits = commits  # a decline leaves a failed charge behind
        error = {
            "code": code,
            "doc_url": code and f"https://stripe.com/docs/error-codes/{code.replace('_', '-')}",
            "message": message,
            "param": param,
            "type": "card_error" if status == 402 else "invalid_request_error",
            **details,
        }
        self.error = {name: value for name, value in error.items() if value is not None}


class Invalid(ApiError):
    """An error from before the request began to run, so that its idempotency key stays free."""


def missing(name: str) -> Invalid:
    return Invalid(f"Missing required param: {name}.", code="parameter_missing", param=name)


def exclusive(*names: str) -> Invalid:
    return Invalid(f"You may only specify one of these parameters: {', '.join(names)}.", param=names[0])


def not_found(label: str, id: str, param: str | None = None, in_path: str | None = "id") -> Invalid:
    """400 for an id that a parameter gave. 404 for one in the path, which Stripe calls `in_path`."""
    message = f"No such {label}: '{id}'"
    return Invalid(message, code="resource_missing", param=param or in_path, status=400 if param else 404)


def no_access(account: str) -> ApiError:
    message = f"The provided key does not have access to account {account!r}."
    return ApiError(message, code="account_invalid", status=403)


def no_active_card() -> ApiError:
    return ApiError(
        "Cannot charge a customer that has no active card", code="missing", param="card", status=402
    )
