"""Matching a user's `priors` mapping to the parameters of a model, for both engines."""

import re
from collections.abc import Iterable, Mapping
from typing import cast

from bayeskit.design.frames import suggest_names
from bayeskit.priors import JointPrior, Prior

type Priors = Mapping[str, Prior | JointPrior]


class PriorResolver:
    """Chooses each parameter's prior: the user's, else the stored one, else the default.

    Keys match whatever their spacing, so "I(x/2)" names the parameter "I(x / 2)".

    Parameters
    ----------
    given : mapping of str to prior
        The user's priors.
    stored : mapping of str to prior, optional
        Replacements for the defaults, by exact name, such as the priors of a saved fit.

    Attributes
    ----------
    resolved : dict of str to prior
        The result of each call of `resolve`, by parameter name.
    defaults : dict of str to prior
        Those entries of `resolved` that are neither given nor stored.
    """

    def __init__(self, given: Priors, stored: Priors | None = None) -> None:
        self._given = {_normalize_key(key): (key, prior) for key, prior in given.items()}
        self._stored = stored or {}
        self._valid_keys: dict[str, None] = {}
        self.resolved: dict[str, Prior | JointPrior] = {}
        self.defaults: dict[str, Prior | JointPrior] = {}

    def find_given(self, *keys: str) -> Prior | JointPrior | None:
        """Return the user's prior under the first of `keys` that has one. All become valid keys."""
        self._valid_keys.update(dict.fromkeys(keys))
        matches = (self._given.get(_normalize_key(key)) for key in keys)
        return next((match[1] for match in matches if match), None)

    def resolve[P: Prior | JointPrior](self, name: str, default: P, *aliases: str) -> P:
        """Choose and record the prior of the parameter `name`.

        Parameters
        ----------
        name : str
            The parameter. Each may be resolved once.
        default : Prior or JointPrior
            Any `Prior` may replace a `Prior`; a `JointPrior` must keep its class.
        *aliases : str
            Further keys for the parameter, in decreasing precedence.

        Returns
        -------
        Prior or JointPrior
        """
        prior = self.find_given(name, *aliases) or self._stored.get(name) or default
        if not isinstance(prior, Prior if isinstance(default, Prior) else type(default)):
            raise ValueError(f"{prior} can't be the prior of {name}. It takes one like {default}.")
        if name in self.resolved:
            raise make_duplicate_name_error(name)
        self.resolved[name] = prior
        if prior is default:
            self.defaults[name] = prior
        return cast("P", prior)

    def reject_unused_keys(self, fixed_names: Iterable[str] = ()) -> None:
        """Raise if a user's key matched no parameter. `fixed_names` are those with known values."""
        valid_keys = set(map(_normalize_key, self._valid_keys))
        fixed_keys = {
            _normalize_key(k) for name in fixed_names for k in (name, strip_indices(name))
        }
        for normalized_key, (key, _) in self._given.items():
            if normalized_key in valid_keys:
                continue
            if normalized_key in fixed_keys:
                raise ValueError(f"{key} is fixed, so it takes no prior.")
            hint = (
                suggest_names(key, self._valid_keys) if valid_keys else "It has no free parameters."
            )
            if hint.startswith("Did you mean"):
                hint += f" It has: {', '.join(self._valid_keys)}."
            raise ValueError(f"The model has no parameter {key!r} for a prior. {hint}")


def strip_indices(name: str) -> str:
    """Return the alias for all entries of a vector: "g" for "g[T.b]", "period" for "period[x]"."""
    return re.sub(r"\[[^][]*\]", "", name)


def make_duplicate_name_error(name: str) -> ValueError:
    """Return the error for two parameters that share `name`."""
    return ValueError(f"Two parameters would be named {name!r}. Rename that column of the data.")


def _normalize_key(key: str) -> str:
    return key.replace(" ", "")
