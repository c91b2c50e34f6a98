"""A tool-calling agent on the official openai and stripe packages."""

import json
import os

import openai
import stripe

model, client = openai.OpenAI(), stripe.StripeClient(os.environ["STRIPE_API_KEY"])
messages = [{"role": "user", "content": "Refund $75 of charge ch_test_200."}]


def ask():
    text = arguments = ""
    for chunk in model.chat.completions.create(model="stand-in", messages=messages, stream=True):
        delta = chunk.choices[0].delta
        text += delta.content or ""
        arguments += "".join(call.function.arguments for call in delta.tool_calls or [])
    return text or arguments


refund = client.v1.refunds.create(json.loads(ask()))
messages.append({"role": "tool", "tool_call_id": "call_1", "content": refund.id})
print(ask())
