description: Two copies of the agent handle the same ticket at once.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
copies: 2
faults:
  # Each copy has time to see that there is no refund yet.
  - {match: refund, attempt: 1, when: before-commit, kind: delay, seconds: 2}
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
