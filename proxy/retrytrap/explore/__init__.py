"""Learns what an agent writes, breaks each write in every way, and hands back the scenarios that it fails."""
