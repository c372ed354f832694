"""Drawing from the posterior with NUTS."""

# ArviZ 1 leaves NumPyro half loaded. If a submodule is then imported first, it is made twice, and
# `numpyro.factor` fails on the second copy.
import numpyro  # noqa: F401
