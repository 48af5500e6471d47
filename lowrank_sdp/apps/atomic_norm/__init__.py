"""Recovery of a signal that is a combination of few atoms. See docs/atomic_norm.md."""

from lowrank_sdp.apps.atomic_norm._imputer import LowRankImputer
from lowrank_sdp.apps.atomic_norm._line_spectrum import LineSpectrum
from lowrank_sdp.apps.atomic_norm._random_features import RandomFeatureRegressor
from lowrank_sdp.apps.atomic_norm._toeplitz import toeplitz_problem
from lowrank_sdp.atoms.families.cuts import CutMatrices
from lowrank_sdp.atoms.families.lines import Lines
from lowrank_sdp.atoms.families.low_rank import LowRank
from lowrank_sdp.atoms.families.moments import Moments
from lowrank_sdp.atoms.families.permutations import Permutations
from lowrank_sdp.atoms.families.sparse import SparseVectors
from lowrank_sdp.atoms.families.subspaces import Subspaces
from lowrank_sdp.atoms.families.tensors import LowRankTensors
from lowrank_sdp.atoms.measurement import Entries
from lowrank_sdp.atoms.norms import dual_norm, norm, shrink
from lowrank_sdp.atoms.parametric import Grid, ParametricAtoms
from lowrank_sdp.atoms.polynomials import Polynomial, variables
from lowrank_sdp.atoms.protocol import AtomicSet, Combination, Found, Query, Shrinkage
from lowrank_sdp.atoms.recovery import recover
from lowrank_sdp.atoms.result import Recovery
from lowrank_sdp.atoms.theta import Relaxation, ThetaBody

__all__ = [
    "AtomicSet",
    "Combination",
    "CutMatrices",
    "Entries",
    "Found",
    "Grid",
    "LineSpectrum",
    "Lines",
    "LowRank",
    "LowRankImputer",
    "LowRankTensors",
    "Moments",
    "ParametricAtoms",
    "Permutations",
    "Polynomial",
    "Query",
    "RandomFeatureRegressor",
    "Recovery",
    "Relaxation",
    "Shrinkage",
    "SparseVectors",
    "Subspaces",
    "ThetaBody",
    "dual_norm",
    "norm",
    "recover",
    "shrink",
    "toeplitz_problem",
    "variables",
]
