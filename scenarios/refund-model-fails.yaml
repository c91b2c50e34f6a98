description: The refund succeeds, and the next call to the model fails.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
seed:
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
faults:
  # Model SDKs retry a 500 by themselves. A 400, such as a full context window, reaches the program.
  - match: model
    after: refund
    status: 400
    body: {error: {type: invalid_request_error, code: context_length_exceeded, message: The prompt is too long.}}
expect:
  effects:
    - {operation: refund, target: ch_test_200, amount: 7500, count: 1}
