"""Tells a request for a token, which is a POST and yet no side effect."""

import re

from retrytrap.formats.forms import Params
from retrytrap.model.http import Request

_GRANT = re.compile(r"client_credentials|refresh_token|authorization_code|password|urn:[\w:.-]*grant-type:.+")
_STS_HOST = re.compile(r"sts(?:-fips)?\.(?:[\w-]+\.)?amazonaws\.com(?:\.cn)?")
_AWS_METADATA_PATH = "/latest/api/token"
_GOOGLE_PATHS = (":generateAccessToken", ":generateIdToken")


def is_sign_in(request: Request, params: Params) -> bool:
    grant = params.get("grant_type") or params.get("grantType")
    return bool(
        (isinstance(grant, str) and _GRANT.fullmatch(grant))
        or request.path == _AWS_METADATA_PATH
        or _STS_HOST.fullmatch(request.host)
        or (request.host == "iamcredentials.googleapis.com" and request.path.endswith(_GOOGLE_PATHS))
    )
