"""What an MCP server sends back. The twin and the stand-in are both such servers."""

from collections.abc import Iterable
from typing import Any

from retrytrap.formats.forms import Params
from retrytrap.model.http import Response, json_response

_NO_SUCH_METHOD = {"code": -32601, "message": "Method not found"}


def reply(id: Any, *, status: int = 200, **fields: Any) -> Response:
    """`fields` is a `result` or an `error`."""
    return json_response(status, {"jsonrpc": "2.0", "id": id, **fields})


def tool_result(text: str, *, failed: bool) -> Params:
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def handshake_reply(message: Params, server: str, version: Any, tools: Iterable[Params]) -> Response:
    """To any message but a call of a tool. `version` is that of the protocol."""
    if "id" not in message or "method" not in message:
        return Response(status=202)
    match message["method"]:
        case "initialize":
            about = {"name": server, "version": "1"}
            result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
        case "ping":
            result = {}
        case "tools/list":
            result = {"tools": list(tools)}
        case _:
            return reply(message["id"], error=_NO_SUCH_METHOD)
    return reply(message["id"], result=result)
