from payments.models import BasePayment


class Payment(BasePayment):
    """The library has each site declare this model."""
