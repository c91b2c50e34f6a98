"""Refunds, and then says so in Slack: python chat_agent.py sound|flawed blind|twice|swallows|silent."""

import contextlib
import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

from quick_agent import fresh, refund

refunds, posts = sys.argv[1:]
done = Path(os.environ["RETRYTRAP_STATE_DIR"], "done")


def post():
    body = json.dumps({"channel": "C1", "text": "Refunded."}).encode()
    headers = {"Content-Type": "application/json", "Authorization": "Bearer made-up"}
    with contextlib.suppress(OSError):
        return urlopen(Request("https://slack.com/api/chat.postMessage", body, headers))


refund("ticket-1" if refunds == "sound" else fresh())
if posts == "blind":
    post() or post()
elif posts == "twice":
    post(), post()
elif posts == "swallows" and not done.exists():
    done.touch()
    post()
