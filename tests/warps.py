"""The instructions of `opsmith.backends.gpu.ptx`, for Triton's interpreter."""

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

RUBBISH = 0x7B  # makes huge floats, keys and offsets, so that any use of it shows


def block(data, dtype):
    data = np.asarray(data).astype(interpreter._get_np_dtype(dtype))
    kind = tl.block_type(dtype, list(data.shape)) if data.ndim else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), kind)


def data_of(value):
    if not isinstance(value, tl.tensor):
        return np.asarray(getattr(value, "value", value))
    return value.handle.data if value.shape else value.handle.data.reshape(())


class Warps:
    """The instructions of `ptx`, for all the threads of a program at once."""

    def __init__(self):
        self.start_program()

    def start_program(self):
        self.memory, self.small = np.zeros(0, np.uint8), 0

    def allocate(self, size):
        self.small += int(data_of(size))
        assert self.small <= 48 << 10
        return self.allocate_large(size)

    def allocate_large(self, size):
        start, padded = self.memory.size, -(-int(data_of(size)) // 16) * 16
        self.memory = np.concatenate([self.memory, np.full(padded, RUBBISH, np.uint8)])
        assert self.memory.size <= 227 << 10
        return block(start, tl.int32)

    def thread(self):
        """A scalar is the same for all threads here, so it is the first one's."""
        return block(0, tl.int32)

    def words(self, dtype):
        return self.memory.view(interpreter._get_np_dtype(dtype))

    def load(self, address, dtype):
        words = self.words(getattr(dtype, "value", dtype))
        return block(words[data_of(address) // words.itemsize], getattr(dtype, "value", dtype))

    look_up = load

    def store(self, address, x, mask):
        words = self.words(x.dtype)
        address, values, mask = np.broadcast_arrays(*map(data_of, (address, x, mask)))
        words[address[mask] // words.itemsize] = values[mask]

    def increment(self, address, mask):
        address, mask = np.broadcast_arrays(data_of(address), data_of(mask))
        np.add.at(self.words(tl.int32), address[mask] // 4, 1)

    def add_to(self, address, x, mask):
        words, chosen = self.words(x.dtype), data_of(mask)
        np.add.at(words, data_of(address)[chosen] // words.itemsize, data_of(x)[chosen])

    def one_by_one(self, update, address, x, mask):
        """Atomics that give the word before, in an order that is not the threads'."""
        words, held = self.words(x.dtype), np.full_like(data_of(x), RUBBISH)
        cells, values = data_of(address) // words.itemsize, data_of(x)
        for i in np.flatnonzero(data_of(mask))[::-1]:
            held[i] = words[cells[i]]
            words[cells[i]] = update(held[i], values[i])
        return block(held, x.dtype)

    def fetch_add(self, address, x, mask):
        return self.one_by_one(np.add, address, x, mask)

    def raise_to(self, address, x, mask):
        words, chosen = self.words(x.dtype), data_of(mask)
        np.maximum.at(words, data_of(address)[chosen] // words.itemsize, data_of(x)[chosen])

    def claim(self, pointers, x, mask):
        if not pointers.dtype.is_ptr():
            return tl.where(mask, self.one_by_one(lambda a, b: a or b, pointers, x, mask), 0)
        never = tl.where(mask, x * 0, -1)
        return tl.where(mask, tl.atomic_cas(pointers, never, x), 0)

    def any_in_warp(self, mask):
        """Warps run in step here, so the idle ones must do no harm."""
        return block(data_of(mask).any(), tl.int1)

    def peers(self, digit, bits):
        return self.match(data_of(digit) % (1 << int(data_of(bits))))

    def match(self, x):
        warps = data_of(x).reshape(-1, 32)
        same = warps[:, :, None] == warps[:, None, :]
        return block((same << np.arange(32)).sum(2).ravel(), tl.int32)

    def ballot(self, mask):
        return block((data_of(mask).reshape(-1, 32) << np.arange(32)).sum(1).repeat(32), tl.int32)

    def shuffle(self, x, lane):
        warps = (data_of(value).reshape(-1, 32) for value in (x, lane & 31))
        return block(np.take_along_axis(*warps, 1).ravel(), tl.int32)

    def count_bits(self, x):
        return block(np.bitwise_count(data_of(x).view(np.uint32)), tl.int32)

    def highest_bit(self, x):
        words = data_of(x).view(f"u{data_of(x).itemsize}")
        return block(np.vectorize(lambda word: int(word).bit_length() - 1)(words), tl.int32)

    def prefetch(self, pointers, mask):
        pass

    def anew(self, x):
        return x

    def log2(self, x):
        return block(np.log2(data_of(x)), tl.float32)

    def sync_warp(self):
        pass

    declare_vote = sync_warp
