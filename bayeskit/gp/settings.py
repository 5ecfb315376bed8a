"""The options of a fit, and the sizes at which its defaults change."""

from dataclasses import dataclass

from bayeskit._internal.validation import check_choice, check_count

CHAIN_COUNT = 4
MAX_INTEGRATED_ROWS = 300
MAX_AUTO_EXACT_ROWS = 5_000
MAX_EXACT_ROWS = 20_000  # one matrix of rows by rows is then 3.2 GB
MAX_INDUCING_POINTS = 4_000
SOLVERS = ("auto", "exact", "inducing", "vecchia")


@dataclass(frozen=True)
class Settings:
    inference: str = "auto"
    inducing: int | str | None = "auto"
    draws: int = 500
    solver: str = "auto"
    allows_integration: bool = True  # False for a refit of a fit that "auto" left at its mode

    def __post_init__(self) -> None:
        check_choice(self.inference, ("auto", "map", "bayes"), "inference")
        check_count(self.draws, "draws", least=100)
        object.__setattr__(self, "draws", int(self.draws))
        if self.inducing not in ("auto", None):
            check_count(self.inducing, 'inducing, unless "auto" or None,', most=MAX_INDUCING_POINTS)
            object.__setattr__(self, "inducing", int(self.inducing))
        check_choice(self.solver, SOLVERS, "solver")
        if self.inducing != "auto" and self.solver not in ("auto", self.resolve_solver(0)):
            raise ValueError(
                f"inducing={self.inducing!r} means solver={self.resolve_solver(0)!r}, so it can't "
                f'be given with solver={self.solver!r}. Leave inducing="auto".'
            )

    def check_row_count(self, row_count: int) -> None:
        """Raise, before any computation, if these options do not support this many rows."""
        solver = self.resolve_solver(row_count)
        if solver == "exact" and row_count > MAX_EXACT_ROWS:
            raise ValueError(
                f"An exact GP takes at most {MAX_EXACT_ROWS:,} rows; {row_count:,} would need "
                f'{8 * row_count**2 / 1e9:,.1f} GB a matrix. Leave solver and inducing at "auto".'
            )
        if self.inference == "bayes" and solver != "exact":
            raise ValueError(
                f'inference="bayes" needs an exact GP, which is the default up to '
                f'{MAX_AUTO_EXACT_ROWS:,} rows. With many rows "map" predicts almost the same.'
            )

    def resolve_solver(self, row_count: int) -> str:
        """The solver's name, or "auto" if the data is to decide between the approximate ones."""
        if self.inducing != "auto":
            return "exact" if self.inducing is None else "inducing"
        return (
            "exact" if self.solver == "auto" and row_count <= MAX_AUTO_EXACT_ROWS else self.solver
        )

    def should_integrate(self, row_count: int, hyperparameter_count: int) -> bool:
        """Integrating gains roughly hyperparameters / (2 rows) nats a row."""
        if self.inference != "auto" or not hyperparameter_count:
            return self.inference == "bayes" and hyperparameter_count > 0
        max_rows = max(MAX_INTEGRATED_ROWS, min(30 * hyperparameter_count, 500))
        return self.allows_integration and row_count <= max_rows
