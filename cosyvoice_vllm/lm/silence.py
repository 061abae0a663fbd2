"""Shortens the long silences that an LM makes, on their way to the flow."""

from collections.abc import Sequence

from cosyvoice_vllm.checkpoint.config import SilenceConfig


class SilenceCut:
    """Takes one segment's generated tokens in pieces. The LM itself is still fed all of them."""

    def __init__(self, config: SilenceConfig) -> None:
        self._config = config
        self._num_seen = 0
        self._run = 0
        self.kept: list[int] = []  # the index of each kept token among all

    def keep(self, piece: Sequence[int]) -> list[int]:
        tokens = []
        for index, token in enumerate(piece, self._num_seen):
            self._run = self._run + 1 if token in self._config.tokens else 0
            if self._run <= self._config.max_run:
                tokens.append(token)
                self.kept.append(index)
        self._num_seen += len(piece)
        return tokens
