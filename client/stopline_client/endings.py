"""What an exception says of how a request ended."""

_GAVE_UP = ("Timeout", "TimedOut", "DeadlineExceeded", "Cancelled", "GeneratorExit")
_STOPS = ("CancelledError", "Cancelled", "GeneratorExit", "ClientDisconnect")


def status_of(error: BaseException, *, has_begun: bool) -> str:
    """To stop an answer that has begun is no failure. To give up waiting for one is a `timeout`.

    It goes by class names, since few libraries derive their timeouts from `TimeoutError`.
    """
    if isinstance(error, BaseExceptionGroup):
        found = {status_of(each, has_begun=has_begun) for each in error.exceptions}
        return min(found, key=("error", "timeout", "cancelled").index)
    if type(error).__name__ in _STOPS:
        return "cancelled" if has_begun else "timeout"
    names = (kind.__name__ for cause in (error, error.__cause__) for kind in type(cause).__mro__)
    return "timeout" if any(word in name for name in names for word in _GAVE_UP) else "error"


def follows_from(error: BaseException, origin: BaseException) -> bool:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return any(each is origin for each in (error, error.__cause__, error.__context__, *members))
