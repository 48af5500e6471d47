"""Each library's answer as a claim."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lowrank_sdp.model.form import Form
from lowrank_sdp.solvers.engine import Candidate, Claim, Infeasible, Settings, Unbounded
from lowrank_sdp.solvers.external.calls import call_clarabel, call_mosek, call_scs
from lowrank_sdp.solvers.external.standard_form import (
    Answer,
    Layout,
    StandardForm,
    by_columns,
    by_rows,
)
from lowrank_sdp.solvers.outlier_scaling import scale_outliers
from lowrank_sdp.solvers.presolve import as_real


class _Library(NamedTuple):
    call: Callable[[StandardForm, Settings, float, Answer | None], Answer]
    layout: Layout
    #: They measure residuals their own way, so they are asked for these shares of tol in turn.
    tightenings: tuple[float, ...]


LIBRARIES = {
    "clarabel": _Library(call_clarabel, by_columns, (1e-3, 1e-5)),
    "scs": _Library(call_scs, by_rows, (0.3, 0.03, 3e-3, 1e-4)),
    "mosek": _Library(call_mosek, by_columns, (1e-2, 1e-4)),
}


def claims(name: str, form: Form, settings: Settings) -> Iterator[Claim]:
    rewriting = scale_outliers(form).then(as_real)
    return rewriting.run(partial(_real_claims, name, rewriting.form), settings)


def _real_claims(name: str, form: Form, settings: Settings) -> Iterator[Claim]:
    library = LIBRARIES[name]
    standard, answer = StandardForm(form, library.layout), None
    for tightening in library.tightenings:
        answer = library.call(standard, settings, max(settings.tol * tightening, 1e-12), answer)
        settings.progress.advance(answer.iterations, method=name)
        # The library solves the dual, so its ray is our refutation and its refutation our ray.
        if answer.outcome == "unbounded":
            yield Infeasible(standard.dual(answer.y))
        elif answer.outcome == "infeasible":
            yield Unbounded(standard.point(answer.z))
        elif answer.outcome != "failed" and np.isfinite(answer.z).all():
            yield Candidate(standard.point(answer.z), standard.dual(answer.y))
        if answer.outcome != "solved" or settings.deadline.expired:
            return
