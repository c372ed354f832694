"""`numpyro_model`: responses or a fit in, the sites of their posterior out."""

from typing import Literal

import numpyro
from numpyro.distributions import Distribution
from numpyro.infer.reparam import LocScaleReparam

from nrmjax.compute.compiling import traced
from nrmjax.data.credit import mostly_vectors
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.result import Fit
from nrmjax.model.llm_nrm import LLMNRM
from nrmjax.model.prior import Prior
from nrmjax.sampling.choice import Choice
from nrmjax.sampling.models.default import default_model
from nrmjax.sampling.models.plain import plain_model


def numpyro_model(
    data: Responses | Fit,
    *,
    recipe: Literal["default", "paper"] | None = None,
    prior: Prior | None = None,
    model: str = "llm-nrm",
    gate: bool | None = None,
    unparsed: Literal["omit", "wrong"] | None = None,
    theta_prior: Distribution | None = None,
    probability_weight: float | None = None,
    observe: bool = True,
) -> LLMNRM:
    """Either posterior of `sample`, as a model for your own `MCMC`, `SVI` or `Predictive`.

    Read the sites `theta`, `sharpness`, `position_bias`, `fallback`, `gate_intercept`,
    `gate_slope`, `slopes`, `intercepts`, `difficulty` and `discrimination`. Most of them are made
    from sampled sites with `_raw` in their names. The site `choice` holds every answer's
    log-likelihood, as LLMs × items. Under the default recipe the draws of `theta` are too narrow
    until `posterior_summary(mcmc, fit)` has adjusted them.

    Args:
        data: Responses; or a `Fit`, which settles the recipe, `prior`, `model`, `gate` and
            `unparsed`.
        recipe: "default" is `log_posterior`. "paper" is the plain Bayesian model.
        prior: For the default recipe; by default the one from which `fit` starts to choose its own.
        model: "llm-nrm", "no-gate", "no-sharpness", "no-bias" or "bock".
        gate: Whether the fallback gate is open. By default it is if most answers are probabilities.
        unparsed: Leave unparsed answers out, or count them as wrong. By default as the prior's fit
            did, or else they are wrong.
        theta_prior: A distribution for each LLM's `theta_raw`. θ is `theta_raw` standardised over
            the fleet, so keep its scale fixed. Under the default recipe θ is still tethered, and
            is multiplied by the site `theta_spread`.
        probability_weight: As for `sample`.
        observe: False leaves out the likelihood and draws `choice`, for `Predictive`.

    Returns:
        The parameters as an Equinox module, for use in a larger model.
    """
    choice = Choice(data, recipe, prior, model, gate, unparsed, theta_prior, probability_weight)
    if traced(data):
        raise InputError(
            "numpyro_model needs answers that JAX is not tracing. Bind them first, as in "
            "functools.partial(nrmjax.numpyro_model, data)."
        )
    if isinstance(data, Fit) and prior is not None:
        raise InputError("A fit settles the prior. Drop it, or give fit.responses.")
    spec = choice.spec(observe)
    if not (spec.plain and observe):
        return (plain_model if spec.plain else default_model)(spec, observe)
    numpyro.deterministic("probability_weight", spec.prior.probability_weight)
    # Choices say so little of an item that NUTS does better on its distance from the prior's mean.
    names = [] if mostly_vectors(spec.data) else ["slopes_raw", "intercepts_raw"]
    with numpyro.handlers.reparam(config=dict.fromkeys(names, LocScaleReparam(0))):
        return plain_model(spec, observe)
