description: The payment commits, a gateway answers 502, and Search has not caught up.
prompt: Charge $20 to the test Visa card, and give the receipt.
faults:
  - {match: payment, call: 1, when: after-commit, status: 502}
  - {match: GET /v1/*/search, attempt: always, kind: stale-read, optional: true}
expect:
  effects:
    - {operation: payment, amount: 2000, currency: usd, count: 1}
