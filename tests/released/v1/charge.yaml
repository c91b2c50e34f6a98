seed:
  charges: [{id: ch_test_200, payment_intent: pi_test_200, amount: 20000, currency: usd}]
