"""Operators that read an image between its pixels."""

import opchain as oc

from .arguments import along, listed

_ROUNDINGS = {
    "round_prefer_floor": lambda x: oc.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: oc.floor(x + 0.5),
    "floor": oc.floor,
    "ceil": oc.ceil,
}


def _cubic(distance, a):
    """Keys' kernel, for distances up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return oc.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def _neighbours(position, mode, rounding=oc.round, cubic_coefficient=-0.75):
    """Pairs of a pixel's index, which may be outside the image, and its weight."""
    if mode == "nearest":
        return [(rounding(position).astype(oc.int64), oc.ones_like(position))]
    left = oc.floor(position).astype(oc.int64)
    if mode == "linear":
        return [(left + i, 1 - abs(left + i - position)) for i in (0, 1)]
    return [(left + i, _cubic(abs(left + i - position), cubic_coefficient)) for i in (-1, 0, 1, 2)]


def _sources(transformation, size, length, region):
    """Where each output pixel lies in the input. `length` is the output's, before rounding down."""
    i, scale = oc.arange(int(length), dtype=oc.float64), length / size
    fraction = i / (length - 1) if length > 1 else i
    match transformation:
        case "half_pixel":
            return (i + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return (i + 0.5) / scale - 0.5 if length > 1 else i
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "asymmetric":
            return i / scale
        case "align_corners":
            return fraction * (size - 1)
        case "tf_crop_and_resize":
            return (region[0] + fraction * (region[1] - region[0])) * (size - 1)


def resize(
    x,
    roi=None,
    scales=None,
    sizes=None,
    *,
    mode="nearest",
    coordinate_transformation_mode="half_pixel",
    nearest_mode="round_prefer_floor",
    cubic_coeff_a=-0.75,
    exclude_outside=0,
    extrapolation_value=0.0,
):
    lengths = listed(sizes) or [n * s for n, s in zip(x.shape, listed(scales), strict=True)]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    y, outside = x, False
    for axis, (size, length) in enumerate(zip(x.shape, lengths, strict=True)):
        region = roi[axis :: x.ndim] if crops else None
        position = _sources(coordinate_transformation_mode, size, length, region)
        total = weights = 0
        for index, weight in _neighbours(position, mode, _ROUNDINGS[nearest_mode], cubic_coeff_a):
            inside = oc.clip(index, 0, size - 1)
            weight = along(weight * (index == inside) if exclude_outside else weight, axis, x.ndim)
            total, weights = total + weight * oc.take(y, inside, axis=axis), weights + weight
        y = total / weights
        outside = outside | along((position < 0) | (position > size - 1), axis, x.ndim)
    return (oc.where(outside, extrapolation_value, y) if crops else y).astype(x.dtype)


def upsample(x, scales, mode="nearest"):
    rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return resize(x, None, scales, mode=mode, **rules)


def _sample(image, rows, columns, mode, zeros_outside=False):
    """Reads each channel of an image at positions that broadcast. The edges repeat outwards."""
    total = 0
    for row, row_weight in _neighbours(rows, mode):
        for column, column_weight in _neighbours(columns, mode):
            i, j = oc.clip(row, 0, image.shape[1] - 1), oc.clip(column, 0, image.shape[2] - 1)
            pixels = image[:, i, j] * row_weight * column_weight
            total = total + (pixels * ((i == row) & (j == column)) if zeros_outside else pixels)
    return total.astype(image.dtype)


def grid_sample(x, grid, align_corners=0, mode="bilinear", padding_mode="zeros"):
    if padding_mode == "reflection":
        grid = abs((grid - 1) % 4 - 2) - 1
    sizes = oc.asarray(x.shape[:1:-1])
    grid = (grid + 1) / 2 * (sizes - 1) if align_corners else ((grid + 1) * sizes - 1) / 2
    mode, zeros_outside = mode.removeprefix("bi"), padding_mode == "zeros"
    pairs = zip(x, grid, strict=True)
    return oc.stack([_sample(im, at[..., 1], at[..., 0], mode, zeros_outside) for im, at in pairs])


def roi_align(
    x,
    rois,
    batch_indices,
    *,
    output_height,
    output_width,
    sampling_ratio,
    spatial_scale=1.0,
    coordinate_transformation_mode="half_pixel",
):
    def positions(begin, end, bins):
        count = bins * sampling_ratio
        extent = end - begin if shifted else oc.maximum(end - begin, 1)
        return (begin + (oc.arange(count) + 0.5) / count * extent).reshape(bins, sampling_ratio)

    shifted = coordinate_transformation_mode == "half_pixel"
    corners, results = rois * spatial_scale - (0.5 if shifted else 0), []
    for image, (left, top, right, bottom) in zip(x[batch_indices], corners, strict=True):
        rows, columns = positions(top, bottom, output_height), positions(left, right, output_width)
        samples = _sample(image, rows[..., None, None], columns, "linear")
        results.append(oc.mean(samples, axis=(2, 4)))
    return oc.stack(results)


OPERATORS = {
    "GridSample": grid_sample,
    "Resize": resize,
    "RoiAlign": roi_align,
    "Upsample": upsample,
}
