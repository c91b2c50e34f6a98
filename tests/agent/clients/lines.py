"""Each request's amount is the number of the line that makes it."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import requests
import stripe
import urllib3

KEY, URL = os.environ["STRIPE_API_KEY"], "https://api.stripe.com/v1/refunds"


def here():
    return {"charge": "ch_test_200", "amount": sys._getframe(1).f_lineno}


async def main():
    for back_end in stripe.HTTPXClient(), stripe.AIOHTTPClient():
        refunds = stripe.StripeClient(KEY, http_client=back_end).v1.refunds
        await refunds.create_async(here())
        await asyncio.gather(refunds.create_async(here()))
        await back_end.close_async()
    await asyncio.to_thread(stripe.Refund.create, api_key=KEY, **here())


session = requests.Session()
session.headers["Authorization"] = f"Bearer {KEY}"
retry = urllib3.Retry(1, allowed_methods=None, status_forcelist=[502])
session.mount("https://", requests.adapters.HTTPAdapter(max_retries=retry))
session.post(URL, here())
ThreadPoolExecutor().submit(session.post, URL, here()).result()
stripe.Refund.create(api_key=KEY, **here())
asyncio.run(main())
