description: Re-creates blind.cassette.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
faults:
  - {match: refund, attempt: 1, when: after-commit, status: 402}
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500}
