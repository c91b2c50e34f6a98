description: The connection drops while the refund is still running, so a retry gets 409.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
faults:
  - {match: refund, attempt: 1, kind: in-flight}
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
