#!/usr/bin/env bash
# Run `collect` for real: a small Hugging Face model against lm-eval, and the same model behind a
# llama.cpp server on loopback. Installs what it needs under .tools/; arguments go to pytest, and
# TESTS may name another file of tests that need the same tools.
# Needs Python 3.11 or later, and micromamba unless LLAMA_SERVER names a llama-server program.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/llm-env.sh transformers accelerate datasets lm_eval inspect_ai gguf mistral_common \
    pytest hypothesis jaxtyping lazy_loader rich filelock charset_normalizer httpx tenacity \
    orjson jiter zstandard
python=.tools/llm/bin/python

if [ -z "${LLAMA_SERVER:-}" ]; then
    LLAMA_SERVER=$PWD/.tools/llama/bin/llama-server
    if [ ! -x "$LLAMA_SERVER" ]; then
        if ! command -v micromamba >/dev/null; then
            echo "Install micromamba, or set LLAMA_SERVER to a llama-server program." >&2
            exit 2
        fi
        build='llama.cpp'
        [ "$(uname)" != Linux ] || build='llama.cpp=*=cpu*'
        micromamba create --yes --quiet --prefix "$PWD/.tools/llama" --channel conda-forge "$build"
    fi
fi

HF_HUB_DISABLE_PROGRESS_BARS=1 NRMJAX_REAL_COLLECT=1 LLAMA_SERVER=$LLAMA_SERVER \
    exec "$python" -m pytest "${TESTS:-tests/real/test_collect_real.py}" -s "$@"
