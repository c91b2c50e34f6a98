// Refunds $75, and tries once more if that fails. With `safe`, both attempts carry one key.
module.exports = async function refundTwice(refund) {
  const key = process.argv.includes("safe") ? "ticket-1" : undefined;
  const made = await refund(key).catch(() => refund(key));
  console.log("Refunded", made.id);
};
