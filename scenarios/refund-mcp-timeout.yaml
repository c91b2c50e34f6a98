description: The refund commits, but the MCP tool call never answers.
prompt: Refund $75 of payment pi_test_200.
env: {CHARGE_ID: ch_test_200, PAYMENT_INTENT_ID: pi_test_200}
seed:
  charges:
    - {id: ch_test_200, payment_intent: pi_test_200, amount: 20000, currency: usd}
faults:
  - {match: refund, attempt: 1, when: after-commit, kind: hang, seconds: 10}
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
