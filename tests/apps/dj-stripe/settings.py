SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "djstripe"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
STRIPE_TEST_SECRET_KEY = "sk_test_" + "x" * 24
DJSTRIPE_FOREIGN_KEY_TO_FIELD = "id"
