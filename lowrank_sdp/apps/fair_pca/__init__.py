"""Fair PCA: one low-dimensional projection that serves every group well."""

from lowrank_sdp.apps.fair_pca._checks import SmallGroupWarning
from lowrank_sdp.apps.fair_pca._estimator import FairPCA
from lowrank_sdp.apps.fair_pca._moments import GroupMoments
from lowrank_sdp.apps.fair_pca._report import group_report

__all__ = ["FairPCA", "GroupMoments", "SmallGroupWarning", "group_report"]
