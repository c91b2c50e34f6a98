"""Writes docs/twin-routes.md from the code."""

from collections import defaultdict

from retrytrap.twin.mcp import TOOLS
from retrytrap.twin.resources import all_routes
from tests.support.command import ROOT

PAGE = """\
# The twin's routes

This page lists the requests that the [twin](twin.md), retrytrap's imitation of Stripe, can answer. It does not guess
at any other: by default, a run in which the agent sends one is inconclusive, and the report names the request.

The page is made from the twin's code. To renew it, run `python -m tests.twin.routes_page`.

## The REST API

These are on `api.stripe.com`. Uploads to `/v1/files` may also go to `files.stripe.com`. A name in braces stands for
an object's id.

| path | methods |
| --- | --- |
{routes}

## MCP tools

The twin also plays Stripe's MCP server, `mcp.stripe.com`. Its tools act on the same objects as the routes above.
Stripe's server now has the first six only. The others are for agents that were written for an earlier version of it.

| tool | what it calls or returns |
| --- | --- |
{tools}
"""


def page():
    methods = defaultdict(list)
    for route in sorted(all_routes()):
        method, path = route.split()
        methods[path].append(method)
    routes = (f"| `{path}` | {', '.join(methods[path])} |" for path in sorted(methods))
    tools = (f"| `{name}` | {f'`{does}`' if '/' in does else does} |" for name, (does, _) in TOOLS.items())
    return PAGE.format(routes="\n".join(routes), tools="\n".join(tools))


if __name__ == "__main__":
    (ROOT / "docs" / "twin-routes.md").write_text(page())
