"""How a reader or a rule says that it leaves a node as it is."""


class DeclinedError(Exception):
    """The pattern is there, but taking it would be wrong or useless. Raise before any edit.

    The message is the reason that the report gives.
    """
