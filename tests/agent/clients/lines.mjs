// Each request's amount is the number of the line that makes it.
import Stripe from "stripe";

const key = process.env.STRIPE_API_KEY;
const [plain, fetching] = [new Stripe(key), new Stripe(key, { httpClient: Stripe.createFetchHttpClient() })];
const here = () => ({ charge: "ch_test_200", amount: new Error().stack.split("\n")[2].match(/:(\d+):\d+/)[1] });
const post = (form) => ({ method: "POST", headers: { Authorization: `Bearer ${key}` }, body: new URLSearchParams(form) });

async function both() {
  await plain.refunds.create(here());
  const first = plain.refunds.create(here());
  await Promise.all([first, fetching.refunds.create(here())]);
}

await plain.refunds.create(here());
await both();
await fetch("https://api.stripe.com/v1/refunds", post(here()));
setTimeout(() => plain.refunds.create(here()));
