from django.urls import include, path

urlpatterns = [
    path("", include(f"tendenci.apps.{app}.urls")) for app in ("invoices", "notifications", "profiles")
]
