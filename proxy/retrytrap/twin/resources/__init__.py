"""Stripe's rules, one file for each family of resources.

`routing` imports every file here, which registers its routes, listeners and timers. The listeners of one event run in
the order in which their files were imported.
"""
