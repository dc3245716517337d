"""Noticing that a user's rule or model is no longer the one that some runs were trained with.

A run stores only their names. Comments may change, so it is the traced program that is compared.
"""

import contextlib
import hashlib
import json
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, PyTree

import capsjax
from capsjax.errors import InputError
from capsjax.files import write_json
from capsjax.ops.forms import use_forms
from capsjax.training.plan import Plan


def require_unchanged(plan: Plan, home: Path) -> None:
    """`home` holds the runs, and gets the digest. Other versions of the libraries give another."""
    path, known = home / "program.json", dict[str, str]()
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        known = dict(json.loads(path.read_bytes()))
    versions = f"capsjax {capsjax.__version__}, JAX {jax.__version__}, {jax.default_backend()}"
    digest = _digest_of(plan)
    if known.get(versions, digest) != digest and any(home.glob("seed*")):
        raise InputError(
            f"The runs in {home} were trained when your rule or model computed something else. "
            f"Remove that folder to train them again, or only its {path.name} to keep them."
        )
    home.mkdir(parents=True, exist_ok=True)
    write_json(path, known | {versions: digest})


def _digest_of(plan: Plan) -> str:
    """Of the first weights, the scores and their gradient."""
    model = plan.trainer.model

    def program(images: Array) -> PyTree:
        variables = dict(model.init(jax.random.key(0), images))

        def total(params: PyTree) -> Array:
            return model.apply(variables | {"params": params}, images).scores.sum()  # type: ignore[no-any-return]

        return jax.value_and_grad(total)(variables["params"])

    images = jax.ShapeDtypeStruct((1, *plan.view.taken.model_shape), np.float32)
    with use_forms(conv="lax", routing="stored"):
        return hashlib.sha256(jax.jit(program).lower(images).as_text().encode()).hexdigest()
