"""Wires up one run: proxy, upstream, agent and cassette."""
