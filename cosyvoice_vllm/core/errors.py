"""Every error that this package raises on purpose."""


class CosyVoiceError(Exception):
    """Base class. The message is written for the user and names the cause."""


class InvalidRequestError(CosyVoiceError, ValueError):
    """The options, text, tokens or audio of a request cannot be used."""


class NothingToSpeakError(InvalidRequestError):
    """The text is empty, or holds only what is not spoken, such as emoji and punctuation."""

    MESSAGE = "The text holds nothing to speak."  # gRPC clients know the error by it

    def __init__(self, message: str = MESSAGE) -> None:
        super().__init__(message)


class VoiceNotFoundError(InvalidRequestError):
    """No voice has the requested name."""


class VoiceExistsError(InvalidRequestError):
    """A voice of that name exists, and replacing it was not asked for."""


class VoiceStoreError(CosyVoiceError):
    """The voice folder, or a file in it, cannot be read or written."""


class ModelFolderError(CosyVoiceError):
    """The model folder is missing, damaged or of a kind that is not served."""


class ConfigurationError(CosyVoiceError):
    """The settings cannot work on this machine or with this model."""


class EngineError(CosyVoiceError):
    """Synthesis failed through no fault of the request."""


class UnavailableError(CosyVoiceError):
    """The server cannot be reached, or the engine has stopped."""


class OverloadedError(CosyVoiceError):
    """The server is full, and has not begun the request. Try again shortly."""


class DeadlineExceededError(CosyVoiceError, TimeoutError):
    """A call did not finish within its timeout, or its caller was idle for too long."""


class PermissionDeniedError(CosyVoiceError):
    """The call needs the admin key, or comes from a web page that the server does not allow."""


class AuthenticationError(PermissionDeniedError):
    """The server needs a key, and got none or an unknown one."""
