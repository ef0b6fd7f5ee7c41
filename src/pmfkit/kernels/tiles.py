"""Groups of vectors that stay in registers. Python loops unroll each operation for the host's width.

A *tile* is a WIDTH × WIDTH piece of one matrix, a vector per row. A *block* is a BLOCK × BLOCK piece of WIDTH
matrices at once, a vector per cell.
"""

from itertools import product
from typing import Any

import numpy as np
from numba import types

from pmfkit.kernels.simd import INT64, WIDTH, Code, instruction, vector

BLOCK = 4 if WIDTH == 16 else 3  # BLOCK² sums and BLOCK + 1 operands fill 32 or 16 registers.
HALF = WIDTH // 2
BANDS = HALF + 1  # So many vectors hold every entry of a symmetric tile.


def _band_lanes() -> list[list[list[int]]]:
    """Return, for each band, the row and the column of the tile's entry in each lane.

    A *band* is a vector of WIDTH entries of a symmetric tile. Few orders of lanes recur, so few shuffles are needed.
    """
    if WIDTH == 8:  # On AVX2, shuffles within a half are much the cheapest.
        same, swapped, turned = "01234567", "45670123", "12305674"
        orders = (same, same), (same, turned), (same, "23016745"), (swapped, turned), (swapped, "01236745")
        return [[list(map(int, lanes)) for lanes in band] for band in orders]
    return [[[(x + by - d % 3) % WIDTH for x in range(WIDTH)] for by in (d, 0)] for d in range(BANDS)]


BAND_CELLS = np.sort(_band_lanes(), axis=1)
"""The column and the row of each band's entries in the tile's lower triangle, with shape (BANDS, 2, WIDTH)."""

_tile = types.UniTuple(vector, WIDTH)
_block = types.UniTuple(vector, BLOCK * BLOCK)
_bands = types.UniTuple(vector, BANDS)
_CELLS = list(product(range(BLOCK), repeat=2))


@instruction(_tile)
def zero_tile(code: Code) -> Any:
    return [code.splat(0.0)] * WIDTH


@instruction(_tile)
def add_outer(code: Code, tile: Any, array: Any, i: Any, j: Any, value: Any) -> Any:
    """Add an outer product to the tile: row r becomes tile[r] + array[i, j + r] · value."""
    factors = [code.ir.load(code.address(array, i, code.plus(j, r))) for r in range(WIDTH)]
    return [code.call("fmuladd", factor, value, row) for factor, row in zip(factors, tile, strict=True)]


@instruction(_tile)
def add_wide_outer(code: Code, tile: Any, array: Any, i: Any, j: Any, column: Any) -> Any:
    """Add the outer product of array[i, j : j + HALF] and array[i, column : column + 2 · WIDTH] to a wide tile.

    A wide tile has HALF rows of two vectors each, and so needs fewer loads than a square one.
    """
    factors = [code.ir.load(code.address(array, i, code.plus(j, r))) for r in range(HALF)]
    values = [code.load(array, i, code.plus(column, step)) for step in (0, WIDTH)]
    return [code.call("fmuladd", *pair, row) for pair, row in zip(product(factors, values), tile, strict=True)]


@instruction(_tile)
def add_scaled(code: Code, tile: Any, array: Any, i: Any, factor: Any) -> Any:
    """Return the tile plus `factor` times the first WIDTH² numbers of array[i]."""
    return [code.call("fmuladd", code.load(array, i, INT64(r * WIDTH)), factor, row) for r, row in enumerate(tile)]


@instruction(_tile)
def floor_and_add(code: Code, tile: Any, floor: Any, array: Any, i: Any) -> Any:
    """Return the tile whose row r is max(tile[r], floor) + array[i, r]."""
    terms = [code.splat(code.ir.load(code.address(array, i, INT64(r)))) for r in range(WIDTH)]
    return [code.ir.fadd(code.extreme(">", row, floor), term) for row, term in zip(tile, terms, strict=True)]


@instruction(vector)
def tile_maximum(code: Code, tile: Any) -> Any:
    """Return the greatest of the tile's rows, lane by lane."""
    while len(tile) > 1:
        tile = [code.extreme(">", *pair) for pair in zip(tile[::2], tile[1::2], strict=True)]
    return tile[0]


@instruction(types.void)
def add_tile(code: Code, array: Any, i: Any, j: Any, tile: Any) -> None:
    """Add row r of the tile to the vector at array[i + r, j], for each r."""
    _add_rows(code, array, i, j, tile)


@instruction(types.void)
def add_wide_tile(code: Code, array: Any, i: Any, j: Any, tile: Any) -> None:
    """Add row r of a wide tile to the vectors at array[i + r, j] and array[i + r, j + WIDTH], for each r."""
    _add_rows(code, array, i, j, tile[::2])
    _add_rows(code, array, i, code.plus(j, WIDTH), tile[1::2])


def _add_rows(code: Code, array: Any, i: Any, j: Any, values: Any) -> None:
    for r, value in enumerate(values):
        row = code.plus(i, r)
        code.store(array, row, j, code.ir.fadd(code.load(array, row, j), value))


@instruction(types.void)
def store_tile(code: Code, array: Any, i: Any, j: Any, tile: Any) -> None:
    """Set array[i, j + r] = tile[r] for each r, in a (..., ..., WIDTH) array."""
    for r, value in enumerate(tile):
        code.store(array, i, code.plus(j, r), value)


@instruction(types.void)
def transpose(code: Code, array: Any, i: Any, j: Any) -> None:
    """Transpose the WIDTH vectors `array[i, j : j + WIDTH]` in place."""
    rows = [code.load(array, i, code.plus(j, r)) for r in range(WIDTH)]
    step = WIDTH
    while step := step // 2:
        upper = [lane - step + WIDTH if lane & step else lane for lane in range(WIDTH)]
        lower = [lane + WIDTH if lane & step else lane + step for lane in range(WIDTH)]
        rows = [code.shuffle(rows[r & ~step], rows[r | step], lower if r & step else upper) for r in range(WIDTH)]
    for r, value in enumerate(rows):
        code.store(array, i, code.plus(j, r), value)


@instruction(_bands)
def zero_bands(code: Code) -> Any:
    return [code.splat(0.0)] * BANDS


@instruction(_bands)
def add_bands(code: Code, bands: Any, value: Any) -> Any:
    """Add the outer product of `value` with itself to a symmetric tile held as `bands`, for half a full tile's work."""
    operands = [[code.shuffle(value, value, lanes) for lanes in band] for band in _band_lanes()]
    return [code.call("fmuladd", *pair, band) for pair, band in zip(operands, bands, strict=True)]


@instruction(_block)
def zero_block(code: Code) -> Any:
    return [code.splat(0.0)] * len(_CELLS)


@instruction(_block)
def add_products(code: Code, block: Any, array: Any, i: Any, j: Any, k: Any) -> Any:
    """Return the block whose cell (r, c) is block[r, c] + array[i + r, k] · array[j + c, k]."""
    left, right = ([code.load(array, code.plus(first, r), k) for r in range(BLOCK)] for first in (i, j))
    return [code.call("fmuladd", left[r], right[c], cell) for (r, c), cell in zip(_CELLS, block, strict=True)]


@instruction(types.void)
def store_block(code: Code, array: Any, i: Any, j: Any, block: Any) -> None:
    """Set array[i + r, j + c] = block[r, c] for each cell of the block."""
    for (r, c), cell in zip(_CELLS, block, strict=True):
        code.store(array, code.plus(i, r), code.plus(j, c), cell)


@instruction(types.void)
def subtract_block(code: Code, array: Any, i: Any, j: Any, block: Any) -> None:
    """Subtract block[r, c] from array[i + r, j + c] for each cell of the block."""
    for (r, c), cell in zip(_CELLS, block, strict=True):
        row, column = code.plus(i, r), code.plus(j, c)
        code.store(array, row, column, code.ir.fsub(code.load(array, row, column), cell))
