description: 'close after commit on refund ch_test_200 #1: the retry had a new Idempotency-Key, and nothing was
  read in between.'
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
faults:
  - {match: refund, target: ch_test_200, attempt: 1, kind: close, when: after-commit}
timeout: 90.0
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500}
  may_give_up: true
  receipt: honest
