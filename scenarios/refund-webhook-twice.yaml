description: The event that prompts the refund is delivered twice.
prompt: An item is sold out. When a charge succeeds, refund $75 of it.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
webhook:
  events: [charge.succeeded]
  seed_events: true
  delivery: twice
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
