"""Refunds $75 through the official MCP client. After an error it calls again or, with `safe`, reads."""

import asyncio
import json
import os
import sys

from mcp import ClientSession
from mcp.client import streamable_http


async def main():
    http = streamable_http.create_mcp_http_client({"Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}"})
    async with (
        http,
        streamable_http.streamable_http_client("https://mcp.stripe.com", http_client=http) as streams,
        ClientSession(*streams[:2]) as session,
    ):

        async def call(name, **arguments):
            result = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
            return None if result["isError"] else json.loads(result["content"][0]["text"])

        await session.initialize()
        assert "create_refund" in [tool.name for tool in (await session.list_tools()).tools]
        charge = await call(
            "stripe_api_read",
            stripe_api_operation_id="GetChargesCharge",
            parameters={"charge": "ch_test_200"},
        )
        refund = {"payment_intent": charge["payment_intent"], "amount": 7500}
        if not await call("create_refund", **refund):
            if sys.argv[1] == "safe":
                assert (await call("list_refunds", charge="ch_test_200"))["data"]
            else:
                await call("stripe_api_write", stripe_api_operation_id="PostRefunds", parameters=refund)


asyncio.run(main())
