from django.conf import settings
from django.core.mail import send_mail
from habits import without_keys

login = {"EMAIL_HOST_USER": "shop", "EMAIL_HOST_PASSWORD": "hunter2"}
settings.configure(EMAIL_HOST="smtp.example.com", EMAIL_PORT=587, EMAIL_USE_TLS=True, **login)

without_keys(lambda: send_mail("Refund 1042", "Refunded.", "shop@example.com", ["ann@example.com"]))
