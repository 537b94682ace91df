"""The NVIDIA instructions that Triton does not offer.

Those that work across a warp take blocks with one item per thread, so that item i is in lane
i % 32 of warp i // 32. Shared memory is addressed in bytes, and holds 32- or 64-bit integers.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Block: TypeAlias = tl.tensor
Const: TypeAlias = tl.constexpr


@triton.constexpr_function
def sized(text: str, dtype: tl.dtype) -> str:
    """Put the width of `dtype` for each #, and the letter of its registers for each ?."""
    bits = dtype.primitive_bitwidth
    return text.replace("#", str(bits)).replace("?", "l" if bits == 64 else "r")


@triton.jit
def overlap_launches() -> None:
    """Wait for the kernel before, then let the next one start up while this one runs."""
    text: Const = "griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u32 $0, 0;"
    tl.inline_asm_elementwise(text, "=r,~{memory}", [], tl.int32, False, 1)


@triton.jit
def thread() -> Block:
    return tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], tl.int32, True, 1)


@triton.jit
def anew(x: Block) -> Block:
    """The same 32-bit integer. What follows from it is computed again, not kept in registers."""
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.int32, False, 1)


@triton.jit
def log2(x: Block) -> Block:
    """Within 2**-22, absolute for x in [0.5, 2] and relative elsewhere."""
    return tl.inline_asm_elementwise("lg2.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def count_bits(x: Block) -> Block:
    return tl.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [x], tl.int32, True, 1)


@triton.jit
def highest_bit(x: Block) -> Block:
    """The position of the highest set bit, or -1."""
    TEXT: Const = sized("bfind.u# $0, $1;", x.dtype)
    return tl.inline_asm_elementwise(TEXT, sized("=r,?", x.dtype), [x], tl.int32, True, 1)


@triton.constexpr_function
def peers_text(bits: int) -> str:
    vote = (
        "and.b32 t, $1, {}; setp.ne.u32 p, t, 0; vote.sync.ballot.b32 t, p, -1; "
        "@!p not.b32 t, t; and.b32 same, same, t; "
    )
    votes = "".join([vote.format(1 << bit) for bit in range(bits)])
    return "{ .reg .pred p; .reg .b32 t, same; mov.b32 same, -1; " + votes + "mov.b32 $0, same; }"


@triton.jit
def peers(digit: Block, BITS: Const) -> Block:
    """A bit for each lane that has this lane's digit. If the digits vary, it beats `match`."""
    return tl.inline_asm_elementwise(peers_text(BITS), "=r,r", [digit], tl.int32, False, 1)


@triton.jit
def match(x: Block) -> Block:
    """A bit for each lane that has this lane's integer. Its time grows with their variety."""
    text: Const = "match.any.sync.b32 $0, $1, -1;"
    return tl.inline_asm_elementwise(text, "=r,r", [x], tl.int32, False, 1)


@triton.jit
def shuffle(x: Block, lane: Block) -> Block:
    """The 32-bit integer that another lane holds."""
    text: Const = "shfl.sync.idx.b32 $0, $1, $2, 31, -1;"
    return tl.inline_asm_elementwise(text, "=r,r,r", [x, lane], tl.int32, False, 1)


@triton.jit
def ballot(mask: Block) -> Block:
    """A bit for each lane whose mask is true."""
    text: Const = "{ .reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1; }"
    return tl.inline_asm_elementwise(text, "=r,r", [tl.where(mask, 1, 0)], tl.int32, False, 1)


@triton.jit
def declare_vote() -> None:
    """Once in a kernel that calls `any_in_warp`."""
    tl.inline_asm_elementwise(".reg .pred voted;", "=r", [], tl.int32, False, 1)


@triton.jit
def any_in_warp(mask: Block) -> Block:
    """A scalar that differs between warps. What depends on it must have no barrier.

    Triton cannot turn a block into a scalar, so the answer crosses over in a named register.
    """
    text: Const = "setp.ne.u32 voted, $1, 0; vote.sync.any.pred voted, voted, -1;"
    tl.inline_asm_elementwise(text, "=r,r", [tl.where(mask, 1, 0)], tl.int32, False, 1)
    answer: Const = "selp.u32 $0, 1, 0, voted;"
    return tl.inline_asm_elementwise(answer, "=r", [], tl.int32, False, 1) != 0


@triton.constexpr_function
def allocation_text(size: int) -> str:
    return "{ .shared .align 16 .b8 room[" + str(size) + "]; mov.u32 $0, room; }"


@triton.jit
def allocate(BYTES: Const) -> Block:
    """The address of shared memory of the program's own; 48 KiB at most, in all."""
    return tl.inline_asm_elementwise(allocation_text(BYTES), "=r", [], tl.int32, False, 1)


@triton.constexpr_function
def large_allocation_text(size: int) -> str:
    return (
        "{ .reg .b32 end; mov.u32 end, %dynamic_smem_size; mov.u32 $0, global_smem; "
        "add.u32 $0, $0, end; sub.u32 $0, $0, " + str(size) + "; } // large room " + str(size)
    )


@triton.jit
def allocate_large(BYTES: Const) -> Block:
    """The same past that limit, once in a kernel. `compiler.build` adds it to Triton's memory."""
    # A kernel of one warp needs little, and may have no memory of Triton's to add to.
    TEXT: Const = allocation_text(BYTES) if BYTES <= 16 << 10 else large_allocation_text(BYTES)
    return tl.inline_asm_elementwise(TEXT, "=r", [], tl.int32, False, 1)


@triton.jit
def load(address: Block, DTYPE: Const) -> Block:
    TEXT: Const = sized("ld.volatile.shared.b# $0, [$1];", DTYPE)
    return tl.inline_asm_elementwise(TEXT, sized("=?,r", DTYPE), [address], DTYPE.value, False, 1)


@triton.jit
def look_up(address: Block, DTYPE: Const) -> Block:
    """For words that no longer change. Triton's copies of it merge, where those of `load` stay."""
    TEXT: Const = sized("ld.shared.b# $0, [$1];", DTYPE)
    return tl.inline_asm_elementwise(TEXT, sized("=?,r", DTYPE), [address], DTYPE.value, True, 1)


@triton.jit
def masked(INSTRUCTION: Const, address: Block, x: Block, mask: Block) -> Block:
    """Run an instruction where the mask is true. $0 is its result, $1 the address and $2 is x."""
    TEXT: Const = "{ .reg .pred p; setp.ne.u32 p, $3, 0; @p " + sized(INSTRUCTION, x.dtype) + "; }"
    KINDS: Const = sized("=?," + sized("?", address.dtype) + ",?,r", x.dtype)
    operands = [address, x, tl.where(mask, 1, 0)]
    return tl.inline_asm_elementwise(TEXT, KINDS, operands, x.dtype, False, 1)


@triton.jit
def store(address: Block, x: Block, mask: Block) -> None:
    masked("st.volatile.shared.b# [$1], $2", address, x, mask)


@triton.jit
def increment(address: Block, mask: Block) -> None:
    masked("red.shared.add.u32 [$1], 1", address, address, mask)


@triton.jit
def add_to(address: Block, x: Block, mask: Block) -> None:
    masked("red.shared.add.u# [$1], $2", address, x, mask)


@triton.jit
def fetch_add(address: Block, x: Block, mask: Block) -> Block:
    return masked("atom.shared.add.u# $0, [$1], $2", address, x, mask)


@triton.jit
def raise_to(address: Block, x: Block, mask: Block) -> None:
    masked("red.shared.max.s# [$1], $2", address, x, mask)


@triton.jit
def claim(words: Block, x: Block, mask: Block) -> Block:
    """Write x to the words that hold 0, and give what they held. Pointers mean global memory."""
    if words.dtype.is_ptr():
        held = masked("atom.relaxed.gpu.global.cas.b# $0, [$1], 0, $2", words.to(tl.int64), x, mask)
    else:
        held = masked("atom.shared.cas.b# $0, [$1], 0, $2", words, x, mask)
    return tl.where(mask, held, 0)


@triton.jit
def sync_warp() -> None:
    """Order the warp's accesses to shared memory."""
    tl.inline_asm_elementwise("bar.warp.sync -1;", "=r", [], tl.int32, False, 1)


@triton.jit
def prefetch(pointers: Block, mask: Block) -> None:
    """Start fetching global memory into the L2 cache."""
    masked("prefetch.global.L2 [$1]", pointers.to(tl.int64), mask.to(tl.int32), mask)
