"""As much of MCP as a client needs to call the tools that a description names."""

from typing import Any

import msgspec

from retrytrap.formats.json import dig
from retrytrap.formats.jsonrpc import handshake_reply, reply, tool_result
from retrytrap.model.http import Request, Response
from retrytrap.providers.described.description import Description
from retrytrap.providers.described.spec import ReadSpec
from retrytrap.providers.mcp.messages import message_of
from retrytrap.providers.requests import ApiRequest


def answer_handshake(request: Request, api_request: ApiRequest, description: Description) -> Response | None:
    """None if the request is a call of a tool, or is not MCP."""
    tools = description.tools()
    if tools and request.method == "GET" and "event-stream" in request.header("accept"):
        return Response(status=405)
    if not tools or not api_request.is_handshake or api_request.write:
        return None
    listed = [
        {
            "name": name,
            "inputSchema": {"type": "object"},
            "annotations": {"readOnlyHint": isinstance(route, ReadSpec)},
        }
        for name, route in tools.items()
    ]
    message = message_of(request)
    return handshake_reply(message, "retrytrap stand-in", dig(message, "params.protocolVersion"), listed)


def answer_tool(request: Request, value: Any, *, failed: bool) -> Response:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    structured = {"structuredContent": value} if isinstance(value, dict) and not failed else {}
    return reply(message_of(request).get("id"), result=tool_result(text, failed=failed) | structured)
