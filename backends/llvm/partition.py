"""The LLVM text of `partition`: a table, indexed by the mask, says which part of the vector goes where."""

from collections.abc import Callable
from functools import cache


@cache
def _table(lanes: int, parts: int) -> str:
    """A byte for each part of each lane, for each mask."""
    orders = (sorted(range(lanes), key=lambda lane: mask >> lane & 1) for mask in range(2**lanes))
    picks = [lane * parts + part for order in orders for lane in order for part in range(parts)]
    text = "".join(f"\\{pick:02X}" for pick in picks)
    return f'private constant [{len(picks)} x i8] c"{text}", align 64'


def write_partition(
    line: Callable[[str], str], symbols: dict[str, str], lanes: int, bits: int, x: str, mask: str, *, is_x86: bool
) -> str:
    """Gives a vector of integers with the same bits. The parts are those that CPUs permute in one instruction."""
    part = 8 if not is_x86 else 32 if lanes * bits == 256 else bits
    count = lanes * bits // part
    name, whole = f"partitions.{lanes}.{count}", f"<{count} x i{part}>"
    symbols[name] = f"@{name} = {_table(lanes, bits // part)}"
    number = line(f"zext i{lanes} {line(f'bitcast {mask} to i{lanes}')} to i64")
    row = line(f"getelementptr [{count} x i8], ptr @{name}, i64 {number}")
    picks = line(f"load <{count} x i8>, ptr {row}, align 1")
    if part > 8:
        picks = line(f"zext <{count} x i8> {picks} to {whole}")
    source = line(f"bitcast {x} to {whole}")
    result = "poison"
    for place in range(count):  # LLVM has no shuffle by a variable, but recognizes this as one
        pick = line(f"extractelement {whole} {picks}, i64 {place}")
        picked = line(f"extractelement {whole} {source}, i{part} {pick}")
        result = line(f"insertelement {whole} {result}, i{part} {picked}, i64 {place}")
    return f"{whole} {result}"
