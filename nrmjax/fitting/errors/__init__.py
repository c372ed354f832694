"""The covariance of θ: how it would vary over other items of the same kind."""
