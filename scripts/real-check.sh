#!/usr/bin/env bash
# Run lm-eval for real on a small model and on a quantised copy, then `check` on their logs.
# Installs lm-eval under .tools/; arguments go to pytest. PYTHON is nrmjax's own, by default .venv's.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/llm-env.sh transformers accelerate lm_eval

HF_HUB_DISABLE_PROGRESS_BARS=1 NRMJAX_LM_EVAL_PYTHON="$PWD/.tools/llm/bin/python" \
    exec "${PYTHON:-.venv/bin/python}" -m pytest tests/real/test_check_real.py -s "$@"
