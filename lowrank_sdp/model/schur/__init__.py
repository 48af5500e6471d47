"""Assembly of the Schur complement Mₖₗ = Re tr(Aₖ·X·Aₗ·W) of the constraint matrices."""
