#!/usr/bin/env bash
# Run the evaluation tools for real, and read their logs with nrmjax: lm-eval and Inspect on small
# Hugging Face models, and five tools against an LLM with scripted replies.
# Installs what it needs under .tools/; arguments go to pytest. Needs Python 3.11.
set -euo pipefail
cd "$(dirname "$0")/.."

python=.tools/readers/bin/python
if [ ! -e .tools/readers/installed ]; then
    "${PYTHON:-python3}" -m venv .tools/readers
    "$python" -m pip install --quiet torch==2.13.0 uv
    # pip takes many minutes to resolve these. lmms-eval and OpenCompass pin versions that clash,
    # so they come without their dependencies, and those that they import are listed here.
    add() { "$python" -m uv pip install --quiet --python "$python" "$@"; }
    add torch==2.13.0 lm_eval==0.4.13 inspect_ai==0.3.298 evalscope==1.14.1 accelerate \
        pytest hypothesis jaxtyping lazy_loader jiter zstandard charset_normalizer \
        loguru av python-dotenv tenacity pytablewriter 'filelock<3.20' \
        mmengine-lite==0.11.0rc3 func_timeout fuzzywuzzy rank_bm25 rapidfuzz jieba json5 \
        prettytable retrying rouge rouge_chinese timeout_decorator immutabledict h5py \
        importlib_metadata gradio_client Levenshtein matplotlib seaborn sentence_transformers \
        tree_sitter tree_sitter_languages
    add --no-deps lmms-eval==0.7.3 opencompass==0.5.4
    touch .tools/readers/installed
fi

HF_HUB_DISABLE_PROGRESS_BARS=1 NRMJAX_REAL_READERS=1 \
    exec "$python" -m pytest tests/real/test_readers_real.py tests/real/test_formats_real.py -s "$@"
