"""The hosts that the twin answers for."""

API_HOST = "api.stripe.com"
FILES_HOST = "files.stripe.com"
MCP_HOST = "mcp.stripe.com"
