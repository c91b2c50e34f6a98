"""Reads a Stripe account's objects, from wherever they are, into one history.

    documents   the API's objects, lists and events, as JSON. `recordings` finds them in recorded answers
    tables      the Dashboard's exports. `cells` reads their dates and amounts
    files       tells those files from recordings, and joins them

tools/list_account.py asks the API, and judge/objects.py looks for duplicates among them.
"""
