"""A small model behind llama.cpp on loopback, and invented questions that it can partly answer."""

import contextlib
import json
import os
import random
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "{options}\n{question} It is option"
NAMES = ["Ann", "Ben", "Carl", "Dora", "Eve", "Finn", "Gus", "Hana", "Ivo", "Jill"]
WORDS = ["tea", "rice", "soup", "figs", "cake", "milk", "corn", "eggs", "fish", "nuts", "jam"]


def questions(n):
    """Each tells which options one or two people chose, and asks for one person's."""
    rng, rows = random.Random(0), []
    for number in range(n):
        chosen = {name: rng.choice("ABCD") for name in rng.sample(NAMES, 1 + number % 2)}
        story = " ".join(f"{name} chose option {letter}." for name, letter in chosen.items())
        who = rng.choice(list(chosen))
        row = {"id": number, "benchmark": "recall", "question": f"{story} What is {who}'s option?"}
        rows.append(row | {"options": rng.sample(WORDS, 4), "answer": chosen[who]})
    return rows


def write_gguf(path):
    """The model in llama.cpp's format, unquantised: both back ends hold the same weights."""
    import gguf
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    tokenizer, config = AutoTokenizer.from_pretrained(MODEL), model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    kinds = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    special = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[n in special] for n in range(len(tokens))])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        weights = tensor.detach().numpy()
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring dimensions; transformers pairs a head's two halves.
            halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(weights, kind):
    program = Path(os.environ["LLAMA_SERVER"]).with_name("llama-quantize")
    smaller = weights.with_name(f"{kind}.gguf")
    subprocess.run([program, weights, smaller, kind, "1"], check=True, capture_output=True)
    return smaller


@contextlib.contextmanager
def serve(weights, *flags):
    """Yield the URL of a server of these weights."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [os.environ["LLAMA_SERVER"], "--model", str(weights), "--host", "127.0.0.1"]
    command += ["--port", str(port), "--ctx-size", "2048", "--parallel", "2", "--threads", "1"]
    command += ["--cache-ram", "0", *flags]
    log = weights.with_suffix(".log")
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(600):
                assert process.poll() is None, log.read_text()
                try:
                    direct.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()
