"""Selection of the offsets, penalty and rank of a completion on held-out entries."""

from collections.abc import Callable, Sequence

import numpy as np

from lowrank_sdp.apps.atomic_norm._completion import Completion, PenaltyChoice
from lowrank_sdp.apps.atomic_norm._offsets import Observations, Offsets
from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.measurement import Entries
from lowrank_sdp.progress import Deadline

_HELD_OUT_FRACTION = 0.1
_MIN_OFFSET_GAIN = 0.01  # relative, in the held-out error, for a richer model of offsets
#: Offsets add to the rank of an exactly low-rank matrix. So where the low-rank part brings the
#: error below this fraction of that of the offsets alone, the simpler offsets are tried too.
_LOW_RANK_DOMINANCE = 0.7
_EXACT_ERROR = 1e-5  # relative; between exact fits, the simpler has the lower rank

OffsetModel = Callable[[Observations], Offsets]


def create_completion(
    known: Observations, residuals: Array, rng: np.random.Generator, deadline: Deadline
) -> Completion:
    return Completion(Entries((known.rows, known.columns), known.shape), residuals, rng, deadline)


def select_model(
    known: Observations,
    models: Sequence[OffsetModel],
    may_refit: bool,
    rng: np.random.Generator,
    deadline: Deadline,
) -> tuple[OffsetModel, PenaltyChoice]:
    """The best of one or two ``models``, the simpler first, with its penalty and rank."""
    is_held_out = _draw_held_out(known, rng)
    training, held_out = known.take(~is_held_out), known.take(is_held_out)

    def compute_residuals(offsets: Offsets) -> tuple[Array, Array]:
        rows = offsets.compute_row_offsets(training)
        return offsets.compute_residuals(training, rows), offsets.compute_residuals(held_out, rows)

    def select_penalty(offsets: Offsets) -> PenaltyChoice:
        training_residuals, held_out_residuals = compute_residuals(offsets)
        completion = create_completion(training, training_residuals, rng, deadline)
        validation = create_completion(held_out, held_out_residuals, rng, deadline)
        return completion.select_penalty(validation, may_refit)

    simple, rich = models[0], models[-1]
    if rich is simple:
        return simple, select_penalty(simple(known))
    rich_offsets = rich(training)
    simple_error, rich_error = (
        np.linalg.norm(compute_residuals(offsets)[1])
        for offsets in (simple(training), rich_offsets)
    )
    rich_choice = PenaltyChoice(1.0)
    if rich_error < (1 - _MIN_OFFSET_GAIN) * simple_error:
        rich_choice = select_penalty(rich_offsets)
        if rich_choice.error > _LOW_RANK_DOMINANCE * rich_error or deadline.expired:
            return rich, rich_choice
    # The means of all entries, as in the final fit: their error is one of the components that
    # the rank counts. A held-out entry then predicts itself in part, so its error is inflated.
    choice = select_penalty(simple(known))
    inflation = 1 + 2 * known.shape[1] / len(known.values)
    is_simple = inflation * choice.error <= max(rich_choice.error, _EXACT_ERROR * simple_error)
    return (simple, choice) if is_simple else (rich, rich_choice)


def _draw_held_out(known: Observations, rng: np.random.Generator) -> Array:
    """A random mask that leaves each row and column at least one entry."""
    ranks = rng.permutation(len(known.values))
    is_held_out = ranks < _HELD_OUT_FRACTION * len(ranks)
    for groups, count in zip((known.rows, known.columns), known.shape, strict=True):
        last_ranks = np.zeros(count, ranks.dtype)
        np.maximum.at(last_ranks, groups, ranks)
        is_held_out &= ranks != last_ranks[groups]
    return is_held_out
