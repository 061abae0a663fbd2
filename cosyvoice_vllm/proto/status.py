"""Which gRPC status stands for which error."""

from grpc import StatusCode

from cosyvoice_vllm.core import errors

_CODES: dict[type[errors.CosyVoiceError], StatusCode] = {
    errors.VoiceNotFoundError: StatusCode.NOT_FOUND,
    errors.VoiceExistsError: StatusCode.ALREADY_EXISTS,
    errors.InvalidRequestError: StatusCode.INVALID_ARGUMENT,
    errors.ConfigurationError: StatusCode.FAILED_PRECONDITION,
    errors.AuthenticationError: StatusCode.UNAUTHENTICATED,
    errors.PermissionDeniedError: StatusCode.PERMISSION_DENIED,
    errors.VoiceStoreError: StatusCode.DATA_LOSS,
    errors.OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.DeadlineExceededError: StatusCode.DEADLINE_EXCEEDED,
    errors.EngineError: StatusCode.INTERNAL,
}
_ERRORS = {code: kind for kind, code in _CODES.items()}


def code_of(error: errors.CosyVoiceError) -> StatusCode:
    codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
    return next(codes, StatusCode.INTERNAL)


def error_of(code: StatusCode, details: str, address: str) -> errors.CosyVoiceError:
    if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
        return errors.UnavailableError(f"The server at {address} is not available: {details}")
    if code == StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        return errors.InvalidRequestError(details)  # gRPC's own refusal, which no retry cures
    if code == StatusCode.INVALID_ARGUMENT and details == errors.NothingToSpeakError.MESSAGE:
        return errors.NothingToSpeakError()
    if code in _ERRORS:
        return _ERRORS[code](details)
    return errors.CosyVoiceError(f"The server at {address} answered {code.name}: {details}")
