"""What the agent gets when we will not, or cannot, serve its request."""

from retrytrap.model.http import NO_RETRY, Response, json_response
from retrytrap.model.recording import Problem

_REFUSAL_STATUS = {"unsupported": 501, "error": 500, "refused": 403, "live-key": 403}


def refusal(problem: Problem) -> Response:
    """Our own error, in a form that SDKs show to the user and do not retry."""
    error = {
        "type": "invalid_request_error",
        "code": f"retrytrap_{problem.kind.replace('-', '_')}",
        "message": f"retrytrap: {problem.text}",
    }
    return json_response(_REFUSAL_STATUS.get(problem.kind, 400), {"error": error}, NO_RETRY)
