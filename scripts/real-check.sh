#!/usr/bin/env bash
# Run `check` and `verify` for real, on small models and their quantised copies: through lm-eval,
# inside Inspect, and behind llama.cpp on loopback. It needs what scripts/real-collect.sh needs.
TESTS=tests/real/test_check_real.py exec "$(dirname "$0")/real-collect.sh" "$@"
