# The charge is far larger than the refunds, so that the twin never refuses a duplicate.
seed:
  accounts:
    - {id: acct_seller, capabilities: {transfers: {requested: true}}}
  customers:
    - {id: cus_buyer}
  payment_methods:
    - {id: pm_buyer, customer: cus_buyer}
  charges:
    - {id: ch_order, amount: 900000}
