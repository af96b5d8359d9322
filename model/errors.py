"""The exception for expected failures in `model`."""


class ModelError(Exception):
    """An expected failure. The message has one or two lines, and names the cause and the remedy.

    Parameter names are in backticks, so that a command-line interface can substitute its options.
    """
