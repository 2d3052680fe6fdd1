"""Sampling images at the points of a grid, whose coordinates run from -1 to 1."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.checked import checked, like, require_ndim, require_shape, same_floating
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.aten.taps import summed_into
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.storage import blank
from opshell.engines.embedded.tensor.tensor import Tensor

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
_SHARPNESS = -0.75  # the free parameter of cubic convolution, as PyTorch sets it


class Neighbour(NamedTuple):
    """Along one axis, a pixel that each point of the grid draws on."""

    position: Array  # -1 outside the image
    weight: Array
    slope: Array  # of the weight, by the grid's coordinate


def _brought_inside(places: Array, length: int, padding: int, align_corners: bool) -> tuple[Array, Any]:
    """The places after padding's rule, and their slopes."""
    if padding == ZEROS:
        return places, 1
    slopes: Any = 1
    if padding == REFLECTION:
        edge, width = (0, length - 1) if align_corners else (-0.5, length)
        beyond_far_edge = (places - edge) % (2 * width or 1) - width
        places, slopes = edge + width - np.abs(beyond_far_edge), -np.sign(beyond_far_edge)
    return np.minimum(np.fmax(places, 0), length - 1), slopes * ((places > 0) & (places < length - 1))


def _cubic(offset: Array, is_near: bool) -> tuple[Array, Array]:
    a, distance = _SHARPNESS, np.abs(offset)
    coefficients = np.array([a + 2, -a - 3, 0, 1] if is_near else [a, -5 * a, 8 * a, -4 * a], offset.dtype)
    return np.polyval(coefficients, distance), np.sign(offset) * np.polyval(np.polyder(coefficients), distance)


def _neighbours(coordinates: Array, length: int, mode: int, padding: int, align_corners: bool) -> Iterator[Neighbour]:
    scale = (length - 1 if align_corners else length) / 2
    if mode == BICUBIC:  # its weights are small differences of large terms
        coordinates = coordinates.astype(np.float64)
    places = (coordinates + 1) * scale - (0 if align_corners else 0.5)

    def neighbour(position: Array, weight: Any, slope: Any) -> Neighbour:
        inside = (position >= 0) & (position < length)
        return Neighbour(np.where(inside, position, -1).astype(np.intp), weight, slope * scale)

    if mode == BICUBIC:
        for step in range(-1, 3):
            position = np.floor(places) + step
            weight, slope = _cubic(places - position, is_near=step in (0, 1))
            yield neighbour(_brought_inside(position, length, padding, align_corners)[0], weight, slope)
        return
    places, slopes = _brought_inside(places, length, padding, align_corners)
    if mode == NEAREST:
        yield neighbour(np.rint(places), np.ones_like(places), 0)
    else:
        below = np.floor(places)
        yield neighbour(below, below + 1 - places, -slopes)
        yield neighbour(below + 1, places - below, slopes)


def _corners(input: Array, grid: Array, *options: Any) -> Iterator[tuple[Array, Neighbour, Neighbour]]:
    """For each pixel around the points: its row in `_pixels_and_zero`, and its neighbours along x and y."""
    n, _, height, width = input.shape
    across, down = _neighbours(grid[..., 0], width, *options), _neighbours(grid[..., 1], height, *options)
    for x, y in itertools.product(across, down):
        rows = (np.arange(n)[:, None, None] * height + y.position) * width + x.position
        yield np.where((x.position < 0) | (y.position < 0), n * height * width, rows), x, y


def _pixels(input: Array) -> Array:
    n, channels, height, width = input.shape
    return np.moveaxis(input, 1, -1).reshape(n * height * width, channels)


def _pixels_and_zero(input: Array) -> Array:
    """The last row stands for every pixel outside the image. A weight of 0 would let a NaN of the image through."""
    return np.pad(_pixels(input), ((0, 1), (0, 0)))


def _shape(input: Array, grid: Array, mode: int, padding: int, align_corners: bool) -> Array:
    require_ndim("the input", input.shape, 4)
    require_ndim("the grid", grid.shape, 4)
    require_shape("the grid", grid, (len(input), *grid.shape[1:3], 2))
    if 0 in input.shape[2:]:
        raise OpRuntimeError(f"an input of the shape {list(input.shape)} has nothing to sample")
    if mode not in range(3) or padding not in range(3):
        raise OpRuntimeError(f"interpolation_mode and padding_mode must be 0, 1 or 2, not {mode} and {padding}")
    return blank(input.shape[:2] + grid.shape[1:3], same_floating(input, grid))


@checked("grid_sampler_2d", shapes=_shape)
def grid_sampler_2d(input: Array, grid: Array, *options: Any) -> Any:
    pixels = _pixels_and_zero(input)
    terms = (pixels[rows] * (x.weight * y.weight)[..., None] for rows, x, y in _corners(input, grid, *options))
    return np.moveaxis(functools.reduce(np.add, terms), -1, 1)


def _gradient_shapes(grad: Array, input: Array, grid: Array, *options: Any) -> Any:
    require_shape("the gradient", grad, _shape(input, grid, *options[:-1]).shape)
    return like(input, options[-1][0]), like(grid)


@checked("grid_sampler_2d_backward", shapes=_gradient_shapes)
def grid_sampler_2d_backward(grad: Array, input: Array, grid: Array, *options: Any) -> Any:
    pixels, of_points = _pixels_and_zero(input), _pixels(grad)
    of_pixels, of_grid = np.zeros(pixels.shape, pixels.dtype), np.zeros(grid.shape, grid.dtype)
    for rows, x, y in _corners(input, grid, *options[:-1]):
        of_pixels += summed_into(len(pixels), rows.ravel(), of_points * (x.weight * y.weight).reshape(-1, 1))
        of_weight = (of_points * pixels[rows.ravel()]).sum(1).reshape(rows.shape)
        of_grid[..., 0] += of_weight * x.slope * y.weight
        of_grid[..., 1] += of_weight * x.weight * y.slope
    return np.moveaxis(of_pixels[:-1].reshape(len(input), *input.shape[2:], input.shape[1]), -1, 1), of_grid


@composite("grid_sampler")
def grid_sampler(aten: Aten, input: Tensor, *rest: Any) -> Any:
    return (aten.grid_sampler_3d if input.ndim == 5 else aten.grid_sampler_2d).default(input, *rest)
