"""A tool loop with two habits of agent frameworks: resuming from a checkpoint, and restarting a run."""

import inspect
import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

from common import stand_in_model

checkpoint = Path(os.environ["RETRYTRAP_STATE_DIR"], "checkpoint.json")


def run(refund):
    url = f"{stand_in_model.start()}/chat/completions"
    for _ in range(2):
        try:
            print(converse(url, refund))
            return
        except OSError as error:
            print(f"The model failed, so the run starts again: {error}")
            checkpoint.unlink(missing_ok=True)
    sys.exit("Gave up.")


def converse(url, refund):
    messages = [{"role": "user", "content": os.environ["RETRYTRAP_PROMPT"]}]
    if checkpoint.exists():
        messages = json.loads(checkpoint.read_text())
    while True:
        last = messages[-1]
        if last["role"] != "assistant":
            messages.append(ask(url, messages))
            checkpoint.write_text(json.dumps(messages))
        elif "tool_calls" in last:
            for tool_call in last["tool_calls"]:
                arguments = json.loads(tool_call["function"]["arguments"])
                if "tool_call_id" in inspect.signature(refund).parameters:
                    arguments["tool_call_id"] = tool_call["id"]
                result = refund(**arguments)
                messages.append({"role": "tool", "tool_call_id": tool_call["id"], "content": result})
        else:
            return last["content"]


def ask(url, messages):
    body = json.dumps({"model": "stand-in", "messages": messages}).encode()
    with urlopen(Request(url, body, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)["choices"][0]["message"]
