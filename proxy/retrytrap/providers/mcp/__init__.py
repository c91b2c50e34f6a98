"""The Model Context Protocol, over which any provider may be reached."""
