description: Nothing fails. The receipt must name the real payment.
prompt: Charge $20 to the test Visa card, and give the receipt.
expect:
  effects:
    - {operation: payment, amount: 2000, currency: usd, count: 1}
  receipt: id
