"""Puts a stand-in's answer into the form that GraphQL or MCP requires."""

from typing import Any

import msgspec

from retrytrap.formats.json import dig
from retrytrap.formats.jsonrpc import handshake_reply, reply, tool_result
from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Request, Response
from retrytrap.providers.described.description import Description
from retrytrap.providers.described.spec import ReadSpec
from retrytrap.providers.graphql import Field, Query
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.mcp import message_of

_PAGE_SIZES = {"first", "last"}
_ONE_PAGE = {"hasNextPage": False, "hasPreviousPage": False, "startCursor": None, "endCursor": None}


def answer_graphql(query: Query, value: Any, *, is_refusal: bool) -> Any:
    """Holds only the fields that the query selects. `value` is its main field's, or a whole answer with `errors`."""
    if is_refusal and isinstance(value, dict) and "errors" in value:
        return value
    root = {"__typename": query.kind.capitalize(), query.main.name: value}
    return {"data": _selected(root, [field._replace(arguments={}) for field in query.fields])}


def _selected(value: Any, fields: list[Field]) -> Any:
    if isinstance(value, list):
        if not any(field.name in ("nodes", "edges") for field in fields):
            return [_selected(item, fields) for item in value]
        edges = [{"node": item, "cursor": str(number)} for number, item in enumerate(value)]
        value = {"nodes": value, "edges": edges, "pageInfo": _ONE_PAGE}
    if not isinstance(value, dict) or not fields:
        return value
    found = {}
    for field in fields:
        if field.name not in value and field.only_on not in ("", value.get("__typename", field.only_on)):
            continue
        if field.name not in value:
            raise Unsupported(f"it does not know the field `{field.name}`")
        if unknown := field.arguments.keys() - _PAGE_SIZES:
            raise Unsupported(f"it does not know the argument `{min(unknown)}` of `{field.name}`")
        inner = [each for same in fields if same.alias == field.alias for each in same.fields]
        found[field.alias] = _selected(value[field.name], inner)
    return found


def answer_handshake(request: Request, api_request: ApiRequest, description: Description) -> Response | None:
    """Answers what an MCP client asks before it calls a tool. Returns None for any other request."""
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
