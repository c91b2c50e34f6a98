from django.db import models


class Order(models.Model):
    payment = models.CharField(max_length=99)
    status = models.CharField(max_length=20, default="paid")
    refunded = models.IntegerField(default=0)
