"""A model as plain text values: the one form used by study files and saved fits.

Likelihoods, priors and kernels are written as their constructors are called. The text is read from
its syntax tree and can name only the package's own classes, so it never runs code.
"""

import ast
import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from bayeskit import kernels, likelihoods, priors
from bayeskit.design.frames import suggest_names
from bayeskit.gp.model import GPSpec
from bayeskit.kernels.base import Combination
from bayeskit.posterior import ModelSpec
from bayeskit.regression.model import RegressionSpec

MAX_LENGTH = 100_000


def _find_classes(module: Any, *bases: type) -> dict[str, type]:
    """The public classes that derive from the bases."""
    members = ((name, getattr(module, name)) for name in module.__all__)
    return {
        name: member
        for name, member in members
        if isinstance(member, type) and issubclass(member, bases) and member not in bases
    }


_PRIORS = _find_classes(priors, priors.Prior, priors.JointPrior)
_KERNELS = {
    n: c for n, c in _find_classes(kernels, kernels.Term).items() if c is not kernels.GPyTorch
}
# Normal is a prior or a likelihood, according to the key that it stands under.
_VOCABULARIES = {
    "likelihood": _find_classes(likelihoods, likelihoods.Likelihood),
    "kernel": _PRIORS | _KERNELS,
    "priors": _PRIORS,
}
SPEC_CLASSES = {"regression": RegressionSpec, "gp": GPSpec}


def describe(model: ModelSpec) -> dict[str, Any]:
    """Write a model as text values, from which `build` makes an equal model.

    Parameters
    ----------
    model : Regression or GP

    Returns
    -------
    dict
        Its arguments, defaults included, as JSON or TOML values.
    """
    engine = type(model).__name__.lower()
    if engine not in SPEC_CLASSES or not is_dataclass(model):
        raise ValueError(f"Only a Regression or a GP can be described, not {type(model).__name__}.")
    spec: dict[str, Any] = {"engine": engine}
    for key, value in _get_arguments(model).items():
        if key == "priors":
            spec[key] = describe_priors(value)
        elif isinstance(value, Mapping):
            spec[key] = dict(value)
        else:
            spec[key] = _format_value(value, _VOCABULARIES[key]) if key in _VOCABULARIES else value
    return spec


def build[M](spec: Mapping[str, Any], classes: Mapping[str, type[M]]) -> M:
    """The model that a spec describes, as the entry of `classes` for its engine."""
    if not isinstance(spec, Mapping) or "formula" not in spec:
        raise ValueError('A model needs a formula, as in formula = "y ~ x".')
    settings = dict(spec)
    engine = settings.pop("engine", "gp" if "kernel" in spec else "regression")
    if engine not in list(classes):
        raise ValueError(f'engine must be "regression" or "gp", not {engine!r}.')
    kind = classes[engine]
    check_keys(settings, ["engine", *inspect.signature(kind).parameters], f"A {kind.__name__}")
    for key, value in settings.items():
        if key == "priors":
            settings[key] = build_priors(value)
        elif key in _VOCABULARIES:
            settings[key] = _parse_value(value, key)
    try:
        return kind(**settings)
    except TypeError as error:
        raise ValueError(f"A setting of the {kind.__name__} has the wrong type: {error}") from None


def describe_priors(priors: Mapping[str, Any]) -> dict[str, str]:
    """Each prior as the text of its constructor call."""
    return {name: _format_value(prior, _PRIORS) for name, prior in priors.items()}


def build_priors(texts: Any) -> dict[str, Any]:
    """The inverse of `describe_priors`."""
    if not isinstance(texts, Mapping):
        raise ValueError('priors must be a table, as in priors = {x = "Normal(0, 1)"}.')
    return {name: _parse_value(text, "priors") for name, text in texts.items()}


def check_keys(given: Iterable[str], known: list[str], owner: str) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"{owner} has no setting {key!r}. {suggest_names(str(key), known)}")


def _get_arguments(value: Any) -> dict[str, Any]:
    """Defaults are written out too, so that a file outlives a change of default."""
    given = ((item, getattr(value, item.name)) for item in fields(value) if item.init)
    return {
        item.name: value for item, value in given if value is not None or item.default is not None
    }


def _format_value(value: Any, classes: Mapping[str, type]) -> str:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, tuple | list):
        return f"[{', '.join(_format_value(item, classes) for item in value)}]"
    if isinstance(value, Combination):
        sign = " + " if isinstance(value, kernels.Sum) else " * "
        texts = (
            (_format_value(part, classes), isinstance(part, Combination)) for part in value.parts
        )
        return sign.join(f"({text})" if nested else text for text, nested in texts)
    name = type(value).__name__
    if classes.get(name) is not type(value):
        raise ValueError(
            f"A model with a {name} can't be written to a file: files hold no code, so they can "
            "name only bayeskit's own likelihoods, priors and kernels."
        )
    arguments = (
        f"{key}={_format_value(item, classes)}" for key, item in _get_arguments(value).items()
    )
    return f"{name}({', '.join(arguments)})"


def _parse_value(text: Any, key: str) -> Any:
    if key == "priors" and type(text) in (int, float):
        return text
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise ValueError(f"Under {key}, write text of at most {MAX_LENGTH:,} characters.")
    if key == "likelihood" and text.isidentifier() and text not in _VOCABULARIES[key]:
        return likelihoods.resolve(text)
    try:
        return _interpret_node(ast.parse(text.strip(), mode="eval").body, _VOCABULARIES[key])
    except SyntaxError:
        cause = "write it as a call, such as Normal(0, 1)."
    except RecursionError, MemoryError:
        cause = "it nests too deeply."
    except (TypeError, ValueError, OverflowError) as error:
        cause = str(error).replace(".__init__()", "")
    raise ValueError(f"In the {key} {text[:80]!r}: {cause}")


def _interpret_node(node: ast.expr, classes: Mapping[str, type]) -> Any:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.Name("inf"):
            return math.inf
        case ast.UnaryOp(ast.USub(), operand):
            return -_interpret_node(operand, classes)
        case ast.List(items) | ast.Tuple(items):
            return tuple(_interpret_node(item, classes) for item in items)
        case ast.BinOp(left, ast.Add() | ast.Mult() as sign, right):
            a, b = _interpret_node(left, classes), _interpret_node(right, classes)
            if isinstance(a, kernels.Kernel) and isinstance(b, kernels.Kernel):
                return a + b if isinstance(sign, ast.Add) else a * b
            raise ValueError("only kernels can be added and multiplied.")
        case ast.Name(name) | ast.Call(ast.Name(name)) if name not in classes:
            raise ValueError(f"{name!r} is not known here. {suggest_names(name, classes)}")
        case ast.Name(name):
            return classes[name]()
        case ast.Call(ast.Name(name), arguments, keywords):
            named = {
                str(keyword.arg): _interpret_node(keyword.value, classes) for keyword in keywords
            }
            check_keys(named, [item.name for item in fields(classes[name]) if item.init], name)
            return classes[name](*(_interpret_node(item, classes) for item in arguments), **named)
    raise ValueError("only numbers, text, lists and calls such as Normal(0, 1) are allowed.")
