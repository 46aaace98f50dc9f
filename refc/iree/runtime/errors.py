"""Wraps refc's errors as the built-in exceptions that a script for IREE catches."""

from refc.errors import ArgumentError, ArtifactError, Error, ExecutionError


class InvalidArgument(ArgumentError, ValueError):
    pass


class NotFound(ArgumentError, KeyError, AttributeError):
    pass


class CannotLoad(ArtifactError, ValueError, RuntimeError):
    pass


class CallFailed(ExecutionError, RuntimeError):
    pass


def as_iree_error(error: Error) -> Error:
    for own, theirs in ((ArgumentError, InvalidArgument), (ArtifactError, CannotLoad)):
        if isinstance(error, own):
            return theirs(error.message, error.location)
    return CallFailed(error.message, error.location)
