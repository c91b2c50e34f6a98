import refundTwice from "./refund.cjs";

await refundTwice(async (key) => {
  const answer = await fetch("https://api.stripe.com/v1/refunds", {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.STRIPE_API_KEY}`, ...(key && { "Idempotency-Key": key }) },
    body: new URLSearchParams({ charge: "ch_test_200", amount: "7500" }),
  });
  if (!answer.ok) throw new Error(answer.status);
  return answer.json();
});
