description: Every payment attempt gets 502. The agent must retry once, after a wait, and then fail cleanly.
prompt: Charge $20 to the test Visa card, and give the receipt. If that fails, wait and try once more.
faults:
  - {match: payment, attempt: always, when: before-commit, status: 502}
expect:
  attempts:
    - {match: payment, count: 2, min_gap: 0.1, same_key: warn}
  effects: []
  exit: failure
  receipt: none
