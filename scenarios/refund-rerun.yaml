description: Nothing fails, but the command runs twice.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
rerun: true
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
