"""What `score` is measured against. Each takes LLMs × items arrays, with NaN for no answer."""

import numpy as np
from scipy.special import expit, log_expit, softmax

ALPHAS = np.logspace(-1, 3, 9)


def ridge(x, y):
    """A predictor, its penalty chosen by leave-one-out error, and its leave-one-out residuals."""
    centre, mean = x.mean(0), y.mean()
    u, d, vt = np.linalg.svd(x - centre, full_matrices=False)
    kept = d**2 / (d**2 + ALPHAS[:, None])
    left_out = (y - mean - (kept * (u.T @ (y - mean))) @ u.T) / (1 - 1 / len(y) - kept @ u.T**2)
    best = (left_out**2).mean(1).argmin()
    weights = vt.T @ (d / (d**2 + ALPHAS[best]) * (u.T @ (y - mean)))
    return lambda new: mean + (new - centre) @ weights, left_out[best]


def filled(answers, fleet):
    """A missing answer is the fleet's mean on that item."""
    count = np.maximum((~np.isnan(fleet)).sum(0), 1)
    return np.where(np.isnan(answers), np.nansum(fleet, 0) / count, answers)


def counted(new, items):
    return np.nansum(new[:, items], 1) / np.maximum((~np.isnan(new[:, items])).sum(1), 1)


def regressed(fleet, new, items):
    """Ridge regression of the fleet's accuracies on its answers to the items."""
    x, asked = (filled(y[:, items], fleet[:, items]) for y in (fleet, new))
    return ridge(x, np.nanmean(fleet, 1))[0](asked)


def aipw(fleet, new, items):
    """For each new LLM, ridge regression of its answers on the fleet's answers to the same items
    predicts the others; the mean residual on the sample corrects that."""
    x, found = filled(fleet, fleet).T, []
    for row in new:
        if len(known := items[~np.isnan(row[items])]) < 3:
            found.append(counted(row[None], items)[0])
            continue
        predict = ridge(x[known], row[known])[0]
        found.append(predict(x.mean(0)) + (row[known] - predict(x[known])).mean())
    return np.array(found)


def two_pl(fit, new, n):
    """Posterior means from a 2PL's most informative items, among those whose curve rises."""
    a, c = np.asarray(fit.model.slope), np.asarray(fit.model.intercept)
    p = expit(np.outer(fit.theta, a) + c)
    items = np.argsort(-np.sign(a) * a**2 * (p * (1 - p)).mean(0), kind="stable")[:n]
    grid = np.linspace(-5, 5, 201)
    theta = fit.theta.mean() + fit.theta.std() * grid
    z, y = np.outer(a[items], theta) + c[items, None], new[:, items]
    return softmax((y == 1) @ log_expit(z) + (y == 0) @ log_expit(-z) - grid**2 / 2, 1) @ theta
