"""Problems whose only rows fix the diagonal, or the diagonal blocks: Max-Cut, synchronization.

With a sparse cost, row sweeps go first. If they have not finished after a while they take turns
with Newton steps, preconditioned by a factorization of the shifted slack where that is cheap.
Newton steps move the smooth modes that sweeps are slow on; sweeps mend the local errors that a
Newton step leaves, and grow the small components that lead off a saddle.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import gaussian
from lowrank_sdp.linalg.factorization import Solver, factorization_seconds, factorize
from lowrank_sdp.linalg.hermitian import is_nearly_full
from lowrank_sdp.solvers.engine import Claim, Settings
from lowrank_sdp.solvers.factored.augmented import product_seconds
from lowrank_sdp.solvers.factored.lagrangian import Lagrangian
from lowrank_sdp.solvers.factored.search import Search
from lowrank_sdp.solvers.factored.structure import Structure
from lowrank_sdp.solvers.factored.trust_region import TrustRegion

_PATIENCE = 40  # reports without a better point
_SINGLE_PRECISION_FLOOR = 3e-6  # the error down to which float32, twice as fast, will do
_SWEEPS_ALONE = 400  # before Newton steps join in; ten times as many if those have no factorization
_FIRST_BATCH = 20  # sweeps
_IN_SIGHT = 0.03
_EXPANDER_RANK = 1.1  # times the cube root of the order: about what sparse random graphs need
_NEWTON_TURN = 4  # steps
_SMOOTHING_SWEEPS, _SMOOTHING_OMEGA = 40, 1.6
_CHEAP_FACTORIZATION = 300  # in products with the Hessian
_PRECONDITIONED_PRODUCTS = 15  # a step
_RELAXATION = 20  # ω = 2 − this / sweeps


def claims(structure: Structure, settings: Settings) -> Iterator[Claim]:
    search = Search(Lagrangian(structure), settings)
    descent = _Descent(search)
    first_target = 0.6 * settings.tol
    target, record, last_record = first_target, np.inf, 0
    for iteration, error in enumerate(descent.errors(), start=1):
        settings.progress.advance(method="fixed_diagonal", error=error, rank=str(search.rank))
        if error <= target:
            yield search.candidate()
            # So the slack has a negative eigenvalue that the factor does not see.
            target, record = first_target if descent.widen() else 0.3 * error, np.inf
        elif error < 0.9 * record:
            record, last_record = error, iteration
        is_stalled = iteration - last_record > _PATIENCE or target < 1e-15
        if is_stalled or iteration == settings.max_iter or settings.deadline.expired:
            break
    yield search.candidate()


class _Descent:
    def __init__(self, search: Search) -> None:
        self.search, self.error = search, np.inf
        lagrangian, deadline = search.lagrangian, search.settings.deadline
        self.is_sparse = not is_nearly_full(lagrangian.cost)
        self.region = TrustRegion(np.sqrt(search.trace) / 20, deadline)
        self.shift, self.sweeps_done = 0.0, 0
        self.sweeper = None
        self.swinging: Array | None = None  # the over-relaxed iterate
        if self.is_sparse and lagrangian.manifold.size == 1:
            from lowrank_sdp.solvers.factored.sweeps import Sweeper

            self.sweeper = sweeper = Sweeper(lagrangian.cost, deadline)
            self.region.smooth = lambda factor: sweeper(factor, _SMOOTHING_SWEEPS, _SMOOTHING_OMEGA)

    @cached_property
    def can_factorize(self) -> bool:
        lagrangian = self.search.lagrangian
        affordable = _CHEAP_FACTORIZATION * product_seconds(lagrangian.structure, self.search.rank)
        return self.is_sparse and factorization_seconds(lagrangian.cost, dense=False) < affordable

    def errors(self) -> Iterator[float]:
        """Improves the factor for ever, and reports its error now and then."""
        yield from self._sweep_until(_SWEEPS_ALONE)
        if not self.can_factorize:
            yield from self._sweep_until(10 * _SWEEPS_ALONE)
        while True:
            for _ in range(_NEWTON_TURN):
                yield self._newton_step()
            yield from self._sweep_until(1.3 * self.sweeps_done)

    def widen(self) -> bool:
        """Add columns along the slack's negative eigenvectors; False if none is found."""
        search = self.search
        if self.sweeper and search.spare_rank():
            # While the error in sight is a fair part of the whole, more sweeps may do.
            if _IN_SIGHT * search.dual_error() < self.error:
                return False
            wanted = max(1.3 * search.rank, _EXPANDER_RANK * search.form.order ** (1 / 3))
            more = 8 * int(np.ceil(wanted / 8)) - search.rank
            self._seed_columns(self.sweeper, min(more, search.spare_rank()))
            return True
        values, vectors = search.lowest_slack(self._shifted_inverse())
        descents = vectors[:, values < -search.deficit_for(0.6 * search.settings.tol)]
        if descents.size:
            search.change_rank(descents)
            self.swinging = None
        else:
            search.look_harder()
        return bool(descents.size)

    def _seed_columns(self, sweeper: Callable[..., Array], count: int) -> None:
        """Negative eigenvectors come in crowds, and sweeps find them sooner than an eigensolver."""
        search, self.swinging = self.search, None
        self.swinging = np.pad(search.local.factor, [(0, 0), (0, count)])
        for column in range(search.rank, search.rank + count):
            seed = gaussian(search.settings.rng, (search.form.order,), search.form.is_complex)
            self.swinging[:, column] = 0.1 / np.sqrt(count) * seed
        search.lagrangian.null_dual = self.swinging[:0].copy()
        self.sweeps_done, self.error = min(self.sweeps_done, _FIRST_BATCH * 6), np.inf
        self._sweep_batch(sweeper)

    def _measure(self) -> float:
        self.error = max(self.search.error_in_span(), 0.1 * self.search.gradient_error())
        return self.error

    def _sweep_until(self, total: float) -> Iterator[float]:
        while self.sweeper and self.sweeps_done < total:
            self._sweep_batch(self.sweeper)
            yield self._measure()

    def _sweep_batch(self, sweeper: Callable[..., Array]) -> None:
        search, lagrangian = self.search, self.search.lagrangian
        batch = max(_FIRST_BATCH, self.sweeps_done // 3)
        self.sweeps_done += batch
        single = max(self.error, search.settings.tol / 10) > _SINGLE_PRECISION_FLOOR
        dtype = search.local.factor.dtype
        if self.swinging is None:
            self.swinging = search.local.factor
        del search.local  # a large problem has no room for two
        # The best relaxation nears 2 as the slowest modes come to dominate.
        omega = 2 - min(0.3, _RELAXATION / self.sweeps_done)
        self.swinging = sweeper(self.swinging, batch, omega, single)
        # Then the fast modes swing on, and would hide how good the point is: calm a copy.
        calm = sweeper(self.swinging, batch // 5, 1.3, single).astype(dtype, copy=False)
        calm = lagrangian.manifold.retract(calm)
        search.local = lagrangian.at(calm)

    def _newton_step(self) -> float:
        search, region, self.swinging = self.search, self.region, None
        if solver := self._shifted_inverse():
            search.local = region.step(search.local, solver, 0.0, _PRECONDITIONED_PRODUCTS)
        else:
            limit = 50 + region.products // 2
            search.local = region.step(search.local, search.local.jacobi(), 0.0, limit)
        return self._measure()

    def _shifted_inverse(self) -> Solver | None:
        """(S + shift·I)⁻¹ with a shift that just makes it definite: a preconditioner."""
        if not self.can_factorize:
            return None
        search = self.search
        error = max(search.error_in_span(), search.gradient_error(), search.settings.tol)
        self.shift = max(self.shift / 3, search.deficit_for(3 * error))
        while not (solver := factorize(search.local.slack, self.shift)):
            self.shift *= 5
        return solver
