"""What the agent gets when we will not, or cannot, serve its request."""

from retrytrap.model.http import Response
from retrytrap.model.recording import Problem
from retrytrap.providers.errors import our_error

_REFUSAL_STATUS = {"unsupported": 501, "error": 500, "refused": 403, "live-key": 403}


def refusal(problem: Problem) -> Response:
    code = f"retrytrap_{problem.kind.replace('-', '_')}"
    return our_error(_REFUSAL_STATUS.get(problem.kind, 400), code, problem.text)
