"""The example service's job on Celery. A killed worker's job comes back after the visibility time-out, an hour."""

import os

import jobs
import stripe
from celery import Celery

app = Celery(broker=f"redis://127.0.0.1:{os.environ['REDIS_PORT']}")
# A worker may be killed while it holds this lock, which expires by Redis's own clock, after five minutes by default.
app.conf.broker_transport_options = {"unacked_mutex_expire": 0.05}


@app.task(name="refund", acks_late=True, autoretry_for=(stripe.APIConnectionError,), default_retry_delay=300)
def refund(charge):
    return jobs.refund(charge)
