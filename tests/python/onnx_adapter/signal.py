"""Fourier transforms as matrix products, and their windows. Complex parts are a last axis."""

import opchain as oc


def dft(x, axis=1, inverse=0):
    size = x.shape[axis]
    # In float64, so that the results that should be zero are within the absolute tolerance.
    turns = oc.arange(size)[:, None] * oc.arange(size) % size / size
    angles = (2 if inverse else -2) * oc.pi * turns
    cos, sin = oc.cos(angles), oc.sin(angles)
    real, *rest = oc.unstack(oc.moveaxis(x, axis, -2), axis=-1)
    imaginary = rest[0] if rest else oc.zeros_like(real)
    y = oc.stack([real @ cos - imaginary @ sin, real @ sin + imaginary @ cos], axis=-1)
    return oc.moveaxis(y / size if inverse else y, -2, axis).astype(x.dtype)


def stft(signal, frame_step, window=None, frame_length=None, onesided=1):
    length = int(frame_length) if window is None else len(window)
    starts = oc.arange(0, signal.shape[1] - length + 1, int(frame_step))
    frames = signal[:, starts[:, None] + oc.arange(length)]
    spectra = dft(frames if window is None else frames * window[:, None], axis=2)
    return spectra[:, :, : length // 2 + 1] if onesided else spectra


def _cosine_window(*coefficients):
    def operator(size, periodic=1):
        angles = 2 * oc.pi * oc.arange(int(size)) / (size if periodic else size - 1)
        return sum(a * oc.cos(k * angles) for k, a in enumerate(coefficients)).astype(oc.float32)

    return operator


def mel_weight_matrix(band_count, dft_length, sample_rate, lower_hertz, upper_hertz):
    """A triangle for each band, with its corners on frequency bins evenly spaced in mels."""
    low, high = (2595 * oc.log10(1 + hertz / 700) for hertz in (lower_hertz, upper_hertz))
    mels = low + (high - low) * oc.arange(int(band_count) + 2) / (band_count + 2)
    corners = 700 * (10 ** (mels / 2595) - 1) * (dft_length + 1) // sample_rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = oc.arange(int(dft_length) // 2 + 1)[:, None]
    slopes = oc.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return oc.where(bins == peak, 1, oc.relu(slopes)).astype(oc.float32)


OPERATORS = {
    "BlackmanWindow": _cosine_window(0.42, -0.5, 0.08),
    "DFT": dft,
    "HammingWindow": _cosine_window(25 / 46, -21 / 46),
    "HannWindow": _cosine_window(0.5, -0.5),
    "MelWeightMatrix": mel_weight_matrix,
    "STFT": stft,
}
