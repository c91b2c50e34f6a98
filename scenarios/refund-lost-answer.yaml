description: The refund commits, but its answer is lost, and so are those of the SDK's retries.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
faults:
  - {match: refund, call: 1, when: after-commit, kind: close}
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
