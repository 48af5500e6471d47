"""Complex sinusoids of any frequency."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.spectrum import Spectrum, compute_periodic_transform
from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.protocol import Found, Products, Query, validate_shape
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.parameters import positive

#: The maximum number of Fourier bins in the band.
MAX_BINS = 2**23
_BYTES_PER_BIN = 280  # during a search
_BATCH_ENTRIES = 2**15  # of sinusoid values, sized for the CPU cache
#: Newton's method tolerates an approximate Hessian, so long records are subsampled to this.
_GRAM_SAMPLES = 2**15
_MIN_FACTORED_SIZE = 10_000  # samples × lines; below it one product is faster than three
_TAYLOR_TERMS = 11
#: Taylor coefficients of sin(πx)/x and cos(πx) in x², highest first: exact for |x| ≤ ½.
_SINE, _COSINE = (
    np.array(
        [
            (-1) ** k * math.pi ** (2 * k + odd) / math.factorial(2 * k + odd)
            for k in reversed(range(_TAYLOR_TERMS))
        ]
    )
    for odd in (1, 0)
)


class Lines(ParametricAtoms):
    """The atoms exp(2πi·f·t), with complex weights. A row of ``parameters`` is f.

    Parameters
    ----------
    times : int or array
        The times of the samples; an integer n means 0, 1, …, n − 1.
    max_frequency : float, default=0.5
        The bound on |f|, in cycles per unit of time.
    """

    signed = True
    exact = True
    #: Whether the signal is the real part of the combination, which holds only for Φ = I.
    _takes_real_part = False

    def __init__(self, times: Any, max_frequency: float = 0.5) -> None:
        if np.isscalar(times):
            (count,) = validate_shape(times, "times")
            require_memory(_BYTES_PER_BIN * count, f"A record of {count:,} samples")
            times = np.arange(count)
        self.times = np.ascontiguousarray(numbers(times, "times"))
        if self.times.ndim != 1 or not self.times.size:
            raise ValueError(f"times must be a vector, got shape {self.times.shape}.")
        max_frequency = positive("max_frequency", max_frequency)
        if (bins := 2 * max_frequency * np.ptp(self.times)) > MAX_BINS:
            raise ValueError(
                f"These times resolve {bins:.3g} frequencies in the band, and the limit is "
                f"{MAX_BINS:,}. Lower max_frequency, or use a shorter record."
            )
        require_memory(_BYTES_PER_BIN * bins, f"A band of {bins:.3g} bins", "Lower max_frequency.")
        self.shape = self.times.shape
        self.bounds = np.array([[-max_frequency, max_frequency]])
        self.periodic = max_frequency == 0.5 and bool((self.times == np.rint(self.times)).all())
        self.spectrum = Spectrum(self.times, max_frequency, self.periodic, self._takes_real_part)
        self.width = 0.5 / self.spectrum.half_span

    def search(self, v: Array, query: Query) -> Found:
        frequencies, alignments, bound = self.spectrum.find_peaks(v, query.threshold)
        found = self.select_best(
            self.clip_parameters(frequencies[:, None]), alignments, query.threshold
        )
        return found._replace(bound=bound)

    def scan(self, axes: Sequence[Array], v: Array) -> Array:
        size = len(axes[0])
        index = np.rint(axes[0] * size)
        if self.periodic and np.abs(axes[0] - index / size).max() < 1e-15:
            return compute_periodic_transform(self.times, v, size, index.astype(int))
        return super().scan(axes, v)

    def vectors(self, parameters: Array) -> Array:
        return evaluate_sinusoids(parameters[:, 0], self.times).T

    def derivatives(self, parameters: Array) -> list[Array]:
        return [2j * np.pi * self.times[:, None] * self.vectors(parameters)]

    def curvatures(self, parameters: Array, v: Array) -> Array:
        return self._compute_moments(parameters[:, 0], v)[2].reshape(-1, 1, 1)

    def combine(self, parameters: Array, weights: Array) -> Array:
        signal = synthesize_signal(parameters[:, 0], weights, self.times)
        return signal.real.copy() if self._takes_real_part else signal

    def products(self, parameters: Array, residual: Array, derivatives: bool) -> Products:
        frequencies, two_pi_i = parameters[:, 0], 2j * np.pi
        sums = self._sum_over_times(frequencies, derivatives)
        gram, pseudo_gram = sums[0]
        if derivatives:
            gram = _assemble_blocks(
                gram, two_pi_i * sums[1, 0], -two_pi_i * sums[1, 0], -(two_pi_i**2) * sums[2, 0]
            )
            pseudo_gram = _assemble_blocks(
                pseudo_gram, two_pi_i * sums[1, 1], two_pi_i * sums[1, 1], two_pi_i**2 * sums[2, 1]
            )
        moments = self._compute_moments(frequencies, residual)
        return Products(
            gram=gram,
            first=moments[: 1 + derivatives].ravel(),
            second=moments[2].reshape(-1, 1, 1),
            pseudo_gram=pseudo_gram if self._takes_real_part else None,
        )

    def _sum_over_times(self, frequencies: Array, derivatives: bool) -> Array:
        """`_compute_pair_sums` for all times. Even times factor into a coarse and a fine grid."""
        times = self.times
        if not self.is_even or len(times) * len(frequencies) < _MIN_FACTORED_SIZE:
            sample = self._gram_times
            return _compute_pair_sums(sample, frequencies, derivatives) * (len(times) / len(sample))
        block_size = math.isqrt(len(times))
        parts = (
            times[: block_size**2 : block_size] + block_size // 2,
            np.arange(block_size) - block_size // 2.0,
            times[block_size**2 :],
        )
        coarse, fine, sums = (_compute_pair_sums(part, frequencies, derivatives) for part in parts)
        for power in range(len(sums)):
            sums[power] += sum(
                math.comb(power, k) * coarse[k] * fine[power - k] for k in range(power + 1)
            )
        return sums

    def _compute_moments(self, frequencies: Array, v: Array) -> Array:
        """The inner products of v with the atoms, and with their first two derivatives."""
        total = np.zeros((3, len(frequencies)), complex)
        for batch in _generate_batches(len(self.times), len(frequencies)):
            times, part = self.times[batch], v[batch]
            total += (
                np.array([part, times * part, times**2 * part])
                @ evaluate_sinusoids(-frequencies, times).T
            )
        return total * np.array([[1], [-2j * np.pi], [-4 * np.pi**2]])

    @cached_property
    def is_even(self) -> bool:
        return bool((np.diff(self.times) == 1).all())

    @cached_property
    def _gram_times(self) -> Array:
        if len(self.times) <= 2 * _GRAM_SAMPLES:
            return self.times
        return np.random.default_rng(0).choice(self.times, _GRAM_SAMPLES, replace=False)


def _compute_pair_sums(times: Array, frequencies: Array, derivatives: bool) -> Array:
    """Σ tᵖ·conj(a)·b and Σ tᵖ·a·b for all sinusoids a, b. Axes: p (0, or 0 to 2), sum, a, b."""
    rows, count = evaluate_sinusoids(frequencies, times), len(frequencies)
    parts = np.empty((1 + derivatives, 2, count, len(times)))
    parts[0, 0], parts[0, 1] = rows.real, rows.imag
    np.multiply(parts[:1], times, out=parts[1:])
    flat = parts.reshape(len(parts) * 2 * count, len(times))
    blocks = (flat @ flat.T).reshape(2 * parts.shape[:3])  # one real product gives all blocks
    blocks = blocks[[0, 0, 1], :, :, [0, 1, 1]] if derivatives else blocks[:, :, :, 0]
    (re_re, re_im), (im_re, im_im) = blocks.transpose(1, 3, 0, 2, 4)
    return np.stack([re_re + im_im + 1j * (re_im - im_re), re_re - im_im + 1j * (re_im + im_re)], 1)


def _assemble_blocks(a: Array, b: Array, c: Array, d: Array) -> Array:
    return np.concatenate([np.concatenate([a, b], axis=1), np.concatenate([c, d], axis=1)])


def synthesize_signal(frequencies: Array, weights: Array, times: Array) -> Array:
    """Σ weight·exp(2πi·f·t) at each time."""
    signal = np.empty(len(times), complex)
    for batch in _generate_batches(len(times), len(frequencies)):
        signal[batch] = weights @ evaluate_sinusoids(frequencies, times[batch])
    return signal


def evaluate_sinusoids(frequencies: Array, times: Array) -> Array:
    """exp(2πi·f·t), with a row for each frequency."""
    out = np.empty((len(frequencies), len(times)), complex)
    _fill_sinusoids(np.array(frequencies), np.array(times), out.view(float))
    return out


def _generate_batches(n_times: int, n_frequencies: int) -> Iterator[slice]:
    size = max(_BATCH_ENTRIES // max(n_frequencies, 1), 512)
    return (slice(start, start + size) for start in range(0, n_times, size))


@kernel
def _fill_sinusoids(frequencies: Array, times: Array, out: Array) -> None:
    """Taylor polynomials vectorize, which makes them ten times faster than libm's sine."""
    for k in range(len(frequencies)):
        frequency, row = frequencies[k], out[k]
        for j in range(len(times)):
            cycles = frequency * times[j]
            cycles -= np.rint(cycles)
            square, sine, cosine = cycles * cycles, 0.0, 0.0
            for term in range(_TAYLOR_TERMS):
                sine = sine * square + _SINE[term]
                cosine = cosine * square + _COSINE[term]
            sine *= cycles
            row[2 * j] = cosine * cosine - sine * sine
            row[2 * j + 1] = 2 * sine * cosine
