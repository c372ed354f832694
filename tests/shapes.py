"""The run-time checker that `make shapes` gives to jaxtyping."""

from beartype import BeartypeConf, beartype
from beartype.roar import BeartypeDecorHintPep673Exception

_check = beartype(conf=BeartypeConf(is_pep484_tower=True))


def checked(function):
    try:
        return _check(function)
    except BeartypeDecorHintPep673Exception:  # beartype resolves `Self` only on whole classes
        return function
