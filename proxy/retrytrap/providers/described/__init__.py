"""Descriptions of APIs: the user's `[[apis]]` tables, and ours in `apis/`. `described_api.py` applies them."""
