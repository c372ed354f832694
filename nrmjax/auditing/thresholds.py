"""Every threshold behind a flag or a verdict in words. docs/audit.md explains the flags."""

# Items: the answers that a flag needs.
FEW_ANSWERS = 3  # to doubt a key, or to call an item saturated
TREND_ANSWERS = 10  # to judge a split, a trend or a misfit

# Items: when each flag is raised.
SUSPECT_ODDS = 3.0  # of a rival against the key, for a strong LLM; and either...
SUSPECT_SHARE = 7 / 8  # ...the rival takes this share of its answers, or...
SUSPECT_TOP = 0.02  # ...the score is in this top share: about that of wrong keys in MMLU
GAINING_SLOPE = 0.3  # the key's slope over its rival's, from which the item looks merely hard
SPLIT_ODDS = 3.0  # two options within these odds of each other...
SPLIT_SHARE = 0.85  # ...take this share of a strong LLM's answers...
SPLIT_GAIN = 0.6  # ...and each gains on the rest at least this much as fast as the other
SATURATED = 0.95  # the share of LLMs that are right
FLAT_LEVEL = 0.05  # one-sided, for a gain short of a usual item's
DEAD_SHARE = 0.01  # of all answers...
DEAD_OF_EVEN = 0.1  # ...and of an even share of the wrong ones,...
DEAD_LEVEL = 0.05  # ...which are so many that chance would hardly miss an option
MISFIT_LEVEL = 0.001  # of Pearson's test
MISFIT_GAP = 0.2  # between a group's share and the curve
DUPLICATE_NATS = 10.0  # of surprise in equal choices, beyond the number of pairs of items
DUPLICATE_VALUES = 12  # distinct probabilities that two items share

# The fleet against the bank.
WEAK_FLEET = 1 / 3  # the share of items on which a strong LLM prefers another option to the key

# LLMs.
SHARP_RATIO = 1.15  # of its sharpness to the median LLM's
LEAN_ODDS = 1.25  # for or against a position...
LEAN_SHARE = 0.01  # ...that moves this share of its answers...
CLEAR_ERRORS = 3.0  # ...and is this many standard errors; also for person fit and dimensions
ABERRANT_EXCESS = 0.05  # of person fit over its peers'
FEW_FOR_A_CELL = 30  # answers on a benchmark, below which the report marks an accuracy
SURPRISE_GAP = 0.03  # between accuracy on a benchmark and what θ predicts...
SURPRISE_LEVEL = 0.05  # ...with this chance of any false surprise in the whole table
PILE_RATIO = 1.5  # of a letter's share of an LLM's answers on a benchmark to its usual share...
PILE_EXCESS = 0.2  # ...where such letters draw this share of its answers more than is usual

# The bank.
WELL_MEASURED = 10.0  # information at which θ's error is 0.32 of the fleet's spread
MINOR_DIMENSION = 0.05  # below this share of θ's variance, one ability is enough
MAJOR_DIMENSION = 0.25  # and below this, a fair summary
