SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "aa_stripe"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
STRIPE_API_KEY = "sk_test_shop"
PAYMENT_ORIGIN = None
