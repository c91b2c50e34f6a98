# Refunds $75, and tries once more if that fails. With `safe`, both attempts carry one key.
key=$([ "$1" = safe ] && echo ticket-1)
refund() {
  curl -fsS https://api.stripe.com/v1/refunds -u "$STRIPE_API_KEY:" -H "Idempotency-Key: $key" \
    -d charge=ch_test_200 -d amount=7500
}
refund || refund
