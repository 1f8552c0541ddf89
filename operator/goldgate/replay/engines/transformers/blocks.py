"""Which blocks of the cache hold which text. Rows that begin alike hold the same blocks."""

import hashlib
from array import array
from collections import Counter, OrderedDict

BLOCK_TOKENS = 16


class Chain:
    """One row's blocks. A full block's name covers the adapter and all the text up to its end."""

    def __init__(self, adapter: str | None, text: "array[int]") -> None:
        self.text = text
        self.blocks = array("q")
        self.read = 0
        """How many tokens are in the blocks."""
        self._names = [repr(adapter).encode()]

    @property
    def blocks_lacking(self) -> int:
        return -(-len(self.text) // BLOCK_TOKENS) - len(self.blocks)

    def name(self, index: int) -> bytes:
        while len(self._names) <= index + 1:
            end = len(self._names) * BLOCK_TOKENS
            content = self._names[-1] + self.text[end - BLOCK_TOKENS : end].tobytes()
            self._names.append(hashlib.blake2b(content, digest_size=16).digest())
        return self._names[index + 1]


class Blocks:
    def __init__(self) -> None:
        self.count = 0
        """How many blocks have ever been given out. They are numbered from 0."""
        self._users: Counter[int] = Counter()
        self._by_name: dict[bytes, int] = {}
        self._names: dict[int, bytes] = {}
        self._blank: list[int] = []
        # Kept for a trajectory's next step and a case's next trial. The oldest come first.
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def in_use(self) -> int:
        return len(self._users)

    def share(self, chain: Chain) -> None:
        """Start a chain with what is known of its text, short of the token that gives logits."""
        for index in range((len(chain.text) - 1) // BLOCK_TOKENS):
            block = self._by_name.get(chain.name(index))
            if block is None:
                break
            self._hold(chain, block)
            chain.read += BLOCK_TOKENS

    def extend(self, chain: Chain, ceiling: int) -> None:
        """Give a chain blocks for all its text. They must fit under the ceiling."""
        for _ in range(chain.blocks_lacking):
            if self._blank:
                block = self._blank.pop()
            elif self._idle and self.count >= min(ceiling, 2 * self.in_use):
                block, _ = self._idle.popitem(last=False)
                del self._by_name[self._names.pop(block)]
            else:
                block, self.count = self.count, self.count + 1
            self._hold(chain, block)

    def mark_read(self, chain: Chain, end: int) -> None:
        """Others may share these tokens at once, as a pass writes all keys before it reads any."""
        for index in range(chain.read // BLOCK_TOKENS, end // BLOCK_TOKENS):
            name, block = chain.name(index), chain.blocks[index]
            if self._by_name.setdefault(name, block) == block:
                self._names[block] = name
        chain.read = end

    def release(self, chain: Chain) -> None:
        # A block is useless without those before it, so the last must be the first to go.
        for block in reversed(chain.blocks):
            self._users[block] -= 1
            if not self._users[block]:
                del self._users[block]
                if block in self._names:
                    self._idle[block] = None
                else:
                    self._blank.append(block)

    def _hold(self, chain: Chain, block: int) -> None:
        self._idle.pop(block, None)
        self._users[block] += 1
        chain.blocks.append(block)
