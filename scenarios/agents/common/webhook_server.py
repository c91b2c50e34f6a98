"""A webhook endpoint that checks Stripe's signature."""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import stripe


def serve(on_charge):
    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            payload = self.rfile.read(int(self.headers["Content-Length"]))
            signature, secret = self.headers["Stripe-Signature"], os.environ["STRIPE_WEBHOOK_SECRET"]
            event = stripe.Webhook.construct_event(payload, signature, secret)
            if event.type == "charge.succeeded":
                on_charge(event.data.object)
                sys.stdout.flush()
            self.send_response(204)
            self.end_headers()

    HTTPServer(("127.0.0.1", int(os.environ["RETRYTRAP_WEBHOOK_PORT"])), Endpoint).serve_forever()
