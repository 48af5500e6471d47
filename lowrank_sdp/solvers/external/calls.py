"""One call of Clarabel, SCS or MOSEK on a standard form. Each is imported when first called."""

from typing import Any

import numpy as np

from lowrank_sdp.solvers.engine import Settings
from lowrank_sdp.solvers.external.standard_form import Answer, Outcome, StandardForm

_RAY_ACCURACY = 1e-9  # enough for the ray to be sharpened into a proof
_MIN_MOSEK_EPS = 1e-9  # cvxpy's eps also sets three of MOSEK's parameters with this minimum


def _seconds(settings: Settings) -> float:
    return min(max(settings.deadline.remaining, 1e-3), 1e9)


def call_clarabel(
    form: StandardForm, settings: Settings, accuracy: float, previous: Answer | None
) -> Answer:
    import clarabel

    options = clarabel.DefaultSettings()
    options.verbose, options.time_limit = False, _seconds(settings)
    options.max_iter = settings.max_iter or options.max_iter
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = accuracy
    options.tol_infeas_abs = options.tol_infeas_rel = _RAY_ACCURACY
    options.max_threads = 1  # its thread pool would not survive a fork
    # The data is equilibrated, and refinement, a third of the time, is seldom needed.
    options.equilibrate_enable = False
    options.iterative_refinement_enable = previous is not None
    options.chordal_decomposition_enable = options.presolve_enable = False
    cones = [clarabel.ZeroConeT(form.n_zero), clarabel.NonnegativeConeT(form.n_nonnegative)]
    cones += map(clarabel.SecondOrderConeT, form.second_order)
    cones += map(clarabel.PSDTriangleConeT, form.semidefinite)
    try:
        found = clarabel.DefaultSolver(form.P, form.q, form.A, form.b, cones, options).solve()
    except BaseException as error:
        # A failed eigendecomposition is a Rust panic, whose exception class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        return Answer("failed", form.q, form.b)
    outcomes: dict[str, Outcome] = {
        "Solved": "solved",
        "PrimalInfeasible": "infeasible",
        "AlmostPrimalInfeasible": "infeasible",
        "DualInfeasible": "unbounded",
        "AlmostDualInfeasible": "unbounded",
    }
    outcome = outcomes.get(str(found.status), "stopped")
    return Answer(outcome, np.array(found.x), np.array(found.z), found.iterations)


def call_scs(
    form: StandardForm, settings: Settings, accuracy: float, previous: Answer | None
) -> Answer:
    import scs

    done, start = (previous.iterations, previous.state) if previous else (0, {})
    # The data is equilibrated, and SCS needs several times the iterations if it does so again.
    size = form.form.rhs_size
    solver = scs.SCS(
        {"P": form.P / size, "c": form.q / size, "A": form.A, "b": form.b},
        {"z": form.n_zero, "l": form.n_nonnegative, "q": form.second_order, "s": form.semidefinite},
        verbose=False,
        normalize=False,
        eps_abs=accuracy * np.abs(form.b).max(initial=1e-3),
        eps_rel=accuracy,
        eps_infeas=_RAY_ACCURACY,
        max_iters=max((settings.max_iter or 100_000) - done, 25),
        time_limit_secs=_seconds(settings),
        scale=start["info"]["scale"] if start else 2.0,
    )
    found = solver.solve(bool(start), *(start.get(name) for name in "xys"))
    status = found["info"]["status_val"]
    if status == scs.SIGINT:
        raise KeyboardInterrupt
    outcomes: dict[int, Outcome] = {
        scs.SOLVED: "solved",
        scs.SOLVED_INACCURATE: "stopped",
        scs.INFEASIBLE: "infeasible",
        scs.UNBOUNDED: "unbounded",
    }
    iterations = done + found["info"]["iter"]
    return Answer(outcomes.get(status, "failed"), found["x"], size * found["y"], iterations, found)


def call_mosek(form: StandardForm, settings: Settings, accuracy: float, _: Any) -> Answer:
    _require_mosek()
    from lowrank_sdp.solvers.external.cvxpy_model import solve_with_cvxpy

    return solve_with_cvxpy(form, build_mosek_options(settings, accuracy))


def build_mosek_options(settings: Settings, accuracy: float) -> dict[str, Any]:
    limits = {
        "MSK_DPAR_OPTIMIZER_MAX_TIME": _seconds(settings),
        "MSK_IPAR_INTPNT_MAX_ITERATIONS": settings.max_iter or 400,
    }
    eps = max(accuracy, _MIN_MOSEK_EPS)
    return {"solver": "MOSEK", "eps": eps, "accept_unknown": True, "mosek_params": limits}


def _require_mosek() -> None:
    try:
        import mosek
    except ImportError:
        raise ImportError(
            "method='mosek' needs MOSEK, which is the extra [mosek], and a MOSEK licence."
        ) from None
    try:
        with mosek.Env() as environment:
            environment.checkoutlicense(mosek.feature.pts)
    except mosek.Error as error:
        raise RuntimeError(
            f"method='mosek' needs a MOSEK licence, and none could be used ({error.errno}). "
            "The default method needs none."
        ) from None
