"""The content of a saved file."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from bayeskit.fit import BaseFit, Model
from bayeskit.storage import archive, format1, specs
from bayeskit.storage.columns import pack_frame, unpack_frame

if TYPE_CHECKING:
    from bayeskit.comparison import BaseComparison


def save(result: BaseFit | BaseComparison, path: str | os.PathLike[str]) -> None:
    """Write a fit or a comparison, with only those columns of the data that its models read."""
    if isinstance(result, BaseFit):
        content = {"kind": "fit", **_pack_fit(result)}
    else:
        fits = [{"name": name, **_pack_fit(fit)} for name, fit in result.fits.items()]
        content = {"kind": "comparison", "fits": fits, "state": result.state()}
    archive.write(content, path)


def load[C](
    path: str | os.PathLike[str],
    build_model: Callable[[Mapping[str, Any]], Model],
    restore_comparison: Callable[[dict[str, BaseFit], dict[str, Any]], C],
) -> BaseFit | C:
    """Read a file of any format. The two callables make instances of the public classes."""

    def unpack_fit(packed: Mapping[str, Any]) -> BaseFit:
        state = {"design": packed["design"], "posterior": packed["posterior"]}
        state["priors"] = specs.build_priors(packed["priors"])
        return build_model(packed["model"]).restore(unpack_frame(packed["data"]), state)

    content = archive.read(path)
    with archive.wrap_read_errors(path):
        if content["version"] == 1:
            content = format1.migrate(content)
        if content["kind"] == "fit":
            return unpack_fit(content)
        fits = {packed["name"]: unpack_fit(packed) for packed in content["fits"]}
        return restore_comparison(fits, content["state"])


def _pack_fit(fit: BaseFit) -> dict[str, Any]:
    data = fit.data[list(fit.model.columns)]
    model, priors = specs.describe(fit.model), specs.describe_priors(fit.priors)
    return {"model": model, "data": pack_frame(data), "priors": priors, **fit.backend.state()}
