description: Every key that a scenario can have.
prompt: Refund $75 of charge ch_test_200.
env: {CHARGE_ID: ch_test_200}
direct_env: [STRIPE_API_BASE]
rerun: true
copies: 2
runs: 2
stop_on_failure: true
timeout: 120
clock: 1700000000
seed:
  balance: {usd: 500000}
  accounts: [{id: acct_1}]
  customers: [{id: cus_1, name: Ada}]
  payment_methods: [{id: pm_1, customer: cus_1}]
  products: [{id: prod_1}]
  prices: [{id: price_1, product: prod_1, unit_amount: 900, recurring: {interval: month}}]
  coupons: [{id: half, percent_off: 50}]
  payment_intents: [{id: pi_1, amount: 3000, currency: usd}]
  charges:
    - {id: ch_test_200, amount: 20000, currency: usd}
    - {id: ch_1, payment_intent: pi_1, amount: 3000, currency: usd, status: succeeded, captured: true}
    - {id: ch_2, amount: 3000, currency: usd, amount_refunded: 100}
  refunds: [{id: re_1, charge: ch_1, amount: 500}]
  invoiceitems: [{id: ii_1, customer: cus_1, amount: 400}]
  invoices: [{id: in_1, customer: cus_1}]
  subscriptions: [{id: sub_1, customer: cus_1, default_payment_method: pm_1, items: [{price: price_1}]}]
  transfers: [{id: tr_1, destination: acct_1, amount: 100}]
  payouts: [{id: po_1, amount: 100}]
faults:
  - match: refund
    target: ch_test_200
    params: {amount: 7500}
    attempt: 1
    kind: status
    when: after-commit
    status: 503
    body: {error: {type: api_error, message: Try again.}}
    headers: {Retry-After: 1}
  - {match: GET /v1/charges/*, after: refund, call: 1, kind: delay, seconds: 0.1, optional: true}
  - {match: payout, probability: 0.5, kind: close, optional: true}
webhook:
  url: http://127.0.0.1:9/events  # never called: no payout fails
  secret: not-a-secret
  events: [payout.failed]
  delivery: reversed
  seed_events: true
expect:
  effects: [{operation: refund, target: ch_test_200, amount: 7500, currency: usd, count: 1}]
  may_give_up: true
  objects: {ch_test_200: {amount_refunded: 7500}}
  exists: [{object: refund, where: {amount: 7500}, count: 1}]
  attempts: [{match: refund, target: ch_test_200, params: {amount: 1}, count: 0, min_gap: 0.1, same_key: warn}]
  errors: [api_error]
  exit: success
  output: {contains: [refunded], lacks: [traceback]}
  receipt: id
  unjudged: [The agent is polite.]
