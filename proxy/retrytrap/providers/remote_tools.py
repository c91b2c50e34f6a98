"""Remote MCP servers: a model request can name one, and the vendor then calls its tools out of our sight."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from retrytrap.formats.json import dig, objects_of, parsed_if_text
from retrytrap.model.http import Request, Response, json_response, normalise_host
from retrytrap.providers import mcp

# The fields in which a batch or a session holds the model request itself.
_WRAPPERS = ("requests", "params", "body", "request", "session", "response", "config")
_TOOL_TYPES = ("mcp", "mcp_server", "connector")
_CALL_TYPES = ("mcp_call", "mcp_tool_use", "mcp_server_tool_call")
# The fields in which an answer, or an event of its stream, holds what the model did.
_OUTPUTS = ("output", "outputs", "content", "item", "content_block", "response")


class RemoteServer(NamedTuple):
    label: str
    host: str  # or the name of the vendor's own connector
    credential: str


class RemoteCall(NamedTuple):
    server: str  # the label of a RemoteServer
    tool: str
    arguments: Any

    def as_request(self, host: str) -> Request:
        """The request that we would have seen if the agent had made this call itself."""
        params = {"name": self.tool, "arguments": self.arguments}
        body = json_response(200, {"jsonrpc": "2.0", "method": "tools/call", "params": params}).body
        return Request(method="POST", host=host, path="", body=body)


def servers_in(params: Any) -> Iterator[RemoteServer]:
    for request in _nested(params, _WRAPPERS):
        for holder in (request, *objects_of(request.get("tools"))):
            if holder is not request and holder.get("type") in _TOOL_TYPES:
                yield _server(holder)
            yield from map(_server, objects_of(holder.get("mcp_servers") or holder.get("mcpServers")))


def calls_in(answer: Response) -> list[RemoteCall]:
    """The calls that an answer reports. A stream reports each several times, most fully the last time."""
    calls = {}
    for item in _nested(mcp.messages_in(answer), _OUTPUTS):
        if item.get("type") in _CALL_TYPES:
            server, tool = str(item.get("server_label") or item.get("server_name")), str(item.get("name"))
            arguments = parsed_if_text(item.get("arguments") or item.get("input"))
            calls[str(item.get("id")), tool] = RemoteCall(server, tool, arguments)
    return list(calls.values())


def reports_every_call(answer: Response) -> bool:
    """Whether this is a finished answer, in a form that would name each call."""
    for message in mcp.messages_in(answer):
        response = dig(message, "response") or message
        if dig(response, "object") == "response" and dig(response, "status") in ("completed", "incomplete"):
            return True
        if dig(message, "type") in ("message", "message_stop"):
            return True
    return False


def _server(spec: dict[str, Any]) -> RemoteServer:
    label = str(spec.get("server_label") or spec.get("name") or "")
    url = spec.get("server_url") or spec.get("url") or dig(spec, "streamableHttpTransport.url")
    try:
        host = normalise_host(urlsplit(str(url or "")).hostname or "")
    except ValueError:
        host = ""
    headers = spec.get("headers")
    header = isinstance(headers, dict) and next(
        (v for k, v in headers.items() if k.lower() == "authorization"), ""
    )
    credential = str(header or spec.get("authorization") or spec.get("authorization_token") or "")
    return RemoteServer(label, host or str(spec.get("connector_id") or label), credential.rpartition(" ")[2])


def _nested(value: Any, names: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    pending = objects_of(value)
    for item in pending:
        yield item
        pending += [inner for name in names if name in item for inner in objects_of(item[name])]
