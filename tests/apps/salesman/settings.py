SECRET_KEY = "test"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "rest_framework",
    "salesman.core",
    "salesman.basket",
    "salesman.checkout",
    "salesman.orders",
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
SALESMAN_PAYMENT_METHODS = ["salesman_stripe.payment.StripePayment"]
SALESMAN_STRIPE_SECRET_KEY = "sk_test_shop"
SALESMAN_STRIPE_WEBHOOK_SECRET = "whsec_shop"
