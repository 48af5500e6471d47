"""From a relaxation's optimum to a solution of the original problem."""
