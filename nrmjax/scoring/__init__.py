"""All that takes a `Bank`: scoring, selection and adaptive tests."""
