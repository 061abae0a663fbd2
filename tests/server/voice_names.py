"""A stand-in for the voice library, for the tests of the request parsers."""


class Names(frozenset):
    def is_bundled(self, name):
        return False


NO_VOICES = Names()
