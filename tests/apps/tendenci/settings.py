import os

os.environ["TENDENCI_PROJECT_ROOT"] = os.getcwd()
os.makedirs("themes/plain", exist_ok=True)

from tendenci.settings import *  # noqa: E402, F403
from tendenci.settings import INSTALLED_APPS  # noqa: E402

SECRET_KEY = SITE_SETTINGS_KEY = "t" * 32
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
# These two need PostGIS, and have no part in a refund.
INSTALLED_APPS = [each for each in INSTALLED_APPS if not each.endswith((".gis", ".social_services"))]
ROOT_URLCONF = "urls"
STRIPE_SECRET_KEY = "sk_test_shop"
LOGGING_CONFIG = None
CACHES = {"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}}
