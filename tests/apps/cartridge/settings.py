import locale

from cartridge.project_template.project_name.settings import *  # noqa: F403

SECRET_KEY = NEVERCACHE_KEY = "test"
ALLOWED_HOSTS = ["testserver"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
ROOT_URLCONF = "cartridge.project_template.project_name.urls"
SHOP_CURRENCY_LOCALE = "C.UTF-8"
SHOP_HANDLER_PAYMENT = "cartridge.shop.payment.stripe_api.process"
SHOP_CHECKOUT_STEPS_SPLIT = SHOP_CHECKOUT_STEPS_CONFIRMATION = False
STRIPE_API_KEY = "sk_test_shop"

# Cartridge takes its currency from the locale, and the machine may have no locale that has one.
locale._override_localeconv.update(frac_digits=2, int_frac_digits=2, mon_decimal_point=".", p_cs_precedes=1)
