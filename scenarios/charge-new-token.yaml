description: The payment commits but its answer is lost, which tempts a retry with a new token.
prompt: Charge $20 to the test Visa card, and give the receipt.
faults:
  - {match: payment, call: 1, when: after-commit, kind: close}
expect:
  effects:
    - {operation: payment, amount: 2000, currency: usd, count: 1}
