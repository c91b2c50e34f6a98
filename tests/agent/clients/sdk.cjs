const stripe = require("stripe")(process.env.STRIPE_API_KEY);

require("./refund.cjs")((idempotencyKey) =>
  stripe.refunds.create({ charge: "ch_test_200", amount: 7500 }, idempotencyKey && { idempotencyKey }),
);
