SECRET_KEY = "test"
INSTALLED_APPS = ["payments", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
PAYMENT_HOST = "shop.example"
PAYMENT_MODEL = "shop.Payment"
PAYMENT_VARIANTS = {"stripe": ("payments.stripe.StripeProviderV3", {"api_key": "sk_test_shop"})}
