"""The allocator of the flow cache. A page holds what later blocks need of one block."""

from collections import OrderedDict
from dataclasses import dataclass


@dataclass(eq=False)
class SharedPrompt:
    """The cached blocks of a voice's prompt, which all requests in that voice share."""

    key: str
    pages: list[int]
    num_users: int = 0
    is_computed: bool = False


class PagePool:
    """Hands out pages, and keeps voices' prompts cached until their pages are needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        # A stack: a CPU commits memory only to the pages that have ever been used.
        self._free = list(reversed(range(size)))
        self._prompts: OrderedDict[str, SharedPrompt] = OrderedDict()

    @property
    def num_available(self) -> int:
        """How many pages are free, or held by voices that nobody is using."""
        idle = (prompt for prompt in self._prompts.values() if not prompt.num_users)
        return len(self._free) + sum(len(prompt.pages) for prompt in idle)

    @property
    def num_shared_in_use(self) -> int:
        """How many pages hold the prompts of voices that are in use."""
        return sum(len(prompt.pages) for prompt in self._prompts.values() if prompt.num_users)

    def take(self, count: int) -> list[int]:
        """Allocate up to `count` pages. Idle voices give theirs up, least recently used first."""
        if len(self._free) < count:
            for prompt in list(self._prompts.values()):
                if not prompt.num_users and len(self._free) < count:
                    self._drop(prompt)
        return [self._free.pop() for _ in range(min(count, len(self._free)))]

    def give_back(self, pages: list[int]) -> None:
        """Free pages that `take` gave."""
        self._free += reversed(pages)

    def has_prompt(self, key: str) -> bool:
        """Whether a voice has pages."""
        return key in self._prompts

    def share(self, key: str, num_blocks: int) -> SharedPrompt | None:
        """Join the users of a voice's pages. None if a new voice does not fit."""
        if key not in self._prompts:
            if self.num_available < num_blocks:
                return None
            self._prompts[key] = SharedPrompt(key, self.take(num_blocks))
        self._prompts[key].num_users += 1
        return self._prompts[key]

    def unshare(self, prompt: SharedPrompt) -> None:
        """Stop using a voice's pages. They stay cached if they have been computed."""
        prompt.num_users -= 1
        self._prompts.move_to_end(prompt.key)
        if not prompt.num_users and not prompt.is_computed:
            self._drop(prompt)

    def _drop(self, prompt: SharedPrompt) -> None:
        self.give_back(self._prompts.pop(prompt.key).pages)
