description: The payment commits, the job dies before it can note that, and it runs again.
prompt: Charge $20 to the test Visa card, and give the receipt.
faults:
  - {match: payment, attempt: 1, when: after-commit, kind: crash}
expect:
  effects:
    - {operation: payment, amount: 2000, currency: usd, count: 1}
