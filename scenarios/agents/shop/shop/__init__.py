"""A small Django app, whose jobs refund an order."""
