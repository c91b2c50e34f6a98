import Stripe from "stripe";
import refundTwice from "./refund.cjs";

const stripe = new Stripe(process.env.STRIPE_API_KEY);

await refundTwice((idempotencyKey) =>
  stripe.refunds.create({ charge: "ch_test_200", amount: 7500 }, idempotencyKey && { idempotencyKey }),
);
