"""Distance graphs, the Laplacian basis and its small SDP."""
