"""What the prior takes from the answers: counts, a Rasch fit, and who is related to whom."""
