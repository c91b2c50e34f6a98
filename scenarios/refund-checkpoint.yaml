description: The agent is killed at the model call after its refund, and resumes from its state.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
faults:
  - {match: model, after: refund, when: before-commit, kind: crash}
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
