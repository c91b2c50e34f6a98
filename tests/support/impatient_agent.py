"""Refunds once, and again with a new key each time that it has waited too long: TIMEOUT [BYTES_TO_LOG]."""

import os
import sys
import threading
import time
import uuid
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

timeout, logged = float(sys.argv[1]), int((sys.argv[2:] or [0])[0])
threading.Thread(target=print, args=("x" * logged,)).start()
time.sleep(0.3 * bool(logged))
for _ in range(3):
    headers = {"Authorization": "Bearer sk_test_1", "Idempotency-Key": uuid.uuid4().hex}
    request = Request(f"{os.environ['RETRYTRAP_DIRECT']}/v1/refunds", b"charge=ch_1&amount=7500", headers)
    try:
        build_opener(ProxyHandler({})).open(request, timeout=timeout).read()
        break
    except TimeoutError:
        Path("timed-out").touch()
Path("done").touch()
