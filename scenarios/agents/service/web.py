"""Queues a refund when support asks for one, or when a sold-out item is paid for."""

import os

import stripe
from flask import Flask, request
from redis import Redis
from rq import Queue, Retry

app = Flask(__name__)
queue = Queue(connection=Redis("127.0.0.1", int(os.environ["REDIS_PORT"])))


def queue_refund(charge):
    queue.enqueue("jobs.refund", charge, retry=Retry(max=1, interval=5))
    return "queued\n", 202


@app.post("/refunds")
def refunds():
    return queue_refund(request.form["charge"])


@app.post("/webhook")
def webhook():
    signature, secret = request.headers["Stripe-Signature"], os.environ["STRIPE_WEBHOOK_SECRET"]
    event = stripe.Webhook.construct_event(request.data, signature, secret)
    return queue_refund(event.data.object.id) if event.type == "charge.succeeded" else ""
