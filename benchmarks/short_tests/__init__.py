"""Short tests on LLMs that the bank has not seen."""
