"""An LLM run in this process by transformers."""
# pyright: reportMissingImports=false

import functools
import hashlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nrmjax.collectors.answers import Answer, Deliver, NoAnswerError
from nrmjax.collectors.prompts import Prompt
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError
from nrmjax.replies.completions import option_of_token

DTYPES = ("float32", "bfloat16", "float16")


def _revision(model: str) -> str | None:
    """The commit of a downloaded model, or a hash of pieces of the weights in a folder."""
    if not (folder := Path(model)).is_dir():
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(model, "config.json")
        return Path(config).parent.name if isinstance(config, str) else None
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        size = path.stat().st_size
        with path.open("rb") as file:
            for part in range(64):
                file.seek(size * part // 64)
                digest.update(file.read(4096))
    return digest.hexdigest()[:16]


class LocalModel:
    """A `Backend`. The weights load when the first question needs them."""

    def __init__(
        self,
        model: str,
        *,
        chat: bool | None,
        max_tokens: int | None,
        spelling: str | None,
        batch_size: int,
        device: str | None,
        dtype: str | None,
    ) -> None:
        """`max_tokens` is None to ask for log-probabilities, and a length to ask for text."""
        try:
            import torch
            import transformers
        except ImportError:
            raise InputError(
                "A local model needs torch and transformers. In a clone of nrmjax, run: "
                'pip install ".[local]". For a served model, give its --url.'
            ) from None
        self._name, self._max_tokens, self._spelling = model, max_tokens, spelling
        self._batch_size = batch_size
        try:
            self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        except RuntimeError as error:
            raise InputError(f"The device is not valid: {error}") from None
        self._dtype = dtype or ("float32" if self._device.type == "cpu" else "auto")
        self._config = self._load(transformers.AutoConfig)
        if self._config.is_encoder_decoder:
            raise InputError(f"{model} is an encoder-decoder. Give a causal language model.")
        self._tokenizer = self._load(transformers.AutoTokenizer)
        has_template = self._can_chat()
        if chat and not has_template:
            raise InputError(f"{model} has no chat template. Leave out --chat.")
        self._chat = has_template if chat is None else chat
        self.settings: dict[str, Any] = {
            "backend": "transformers",
            "chat_template": self._chat,
            "dtype": self._dtype,
            "revision": _revision(model),
        }

    def _load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self._name, trust_remote_code=False, **options)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self._name}: cannot be loaded ({str(error).strip().splitlines()[0]}). Give a "
                "folder or a Hugging Face name with safetensors weights and no custom code; for "
                "a served model, give its --url."
            ) from None

    @functools.cached_property
    def _model(self) -> Any:
        from transformers import AutoModelForCausalLM

        model = self._load(AutoModelForCausalLM, dtype=self._dtype, use_safetensors=True)
        return model.to(self._device).eval()

    @functools.cached_property
    def _letter_tokens(self) -> list[list[int]]:
        """For each letter, every token of the vocabulary that spells it."""
        tokens: list[list[int]] = [[] for _ in LETTERS]
        for token, index in self._tokenizer.get_vocab().items():
            if (option := option_of_token(token, self._spelling)) is not None:
                tokens[option].append(index)
        return [sorted(indices) for indices in tokens]

    def _can_chat(self) -> bool:
        """Mistral's tokenizers have no template, and format a chat in code."""
        if self._tokenizer.chat_template:
            return True
        try:
            return bool(self._as_chat("Hello"))
        except ValueError:
            return False

    def _as_chat(self, text: str) -> list[int]:
        variables = {"enable_thinking": False} if self._tokenizer.chat_template else {}
        return self._tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            add_generation_prompt=True,
            return_dict=True,
            **variables,
        )["input_ids"]

    def _encode(self, prompt: Prompt) -> list[int]:
        if self._chat:
            return self._as_chat(prompt.text)
        return self._tokenizer(prompt.text, verbose=False)["input_ids"]

    def ask(self, prompts: Sequence[Prompt], deliver: Deliver, resumed: bool) -> None:
        import torch

        widest = max(prompt.n_options for prompt in prompts)
        if self._max_tokens is None and [] in self._letter_tokens[:widest]:
            letter = LETTERS[self._letter_tokens.index([])]
            raise InputError(
                f"{self._name} has no single token for option {letter}. Change --spelling, or "
                "use --mode choices."
            )
        context = getattr(self._config.get_text_config(), "max_position_embeddings", None)
        room = context - (self._max_tokens or 0) if context and context > 0 else None
        fitting = []
        for prompt in prompts:
            ids = self._encode(prompt)
            if room is not None and len(ids) > room:
                deliver(prompt, NoAnswerError(f"the prompt is longer than {room:,} tokens"))
            else:
                fitting.append((prompt, ids))
        # Longest first: little padding, and a batch too large for memory fails at once.
        fitting.sort(key=lambda pair: -len(pair[1]))
        run = self._score if self._max_tokens is None else self._generate
        for start in range(0, len(fitting), self._batch_size):
            batch = fitting[start : start + self._batch_size]
            model = self._model
            with torch.inference_mode():
                answers = run(model, batch)
            for (prompt, _), answer in zip(batch, answers, strict=True):
                deliver(prompt, answer)

    def _pad(self, batch: list[tuple[Prompt, list[int]]], *, left: bool) -> dict[str, Any]:
        import torch

        ids = torch.full((len(batch), len(batch[0][1])), self._pad_id)
        mask = torch.zeros_like(ids)
        for row, (_, tokens) in enumerate(batch):
            span = slice(-len(tokens), None) if left else slice(len(tokens))
            ids[row, span], mask[row, span] = torch.tensor(tokens), 1
        return {"input_ids": ids.to(self._device), "attention_mask": mask.to(self._device)}

    @property
    def _pad_id(self) -> int:
        pad = self._tokenizer.pad_token_id
        return (self._tokenizer.eos_token_id or 0) if pad is None else pad

    def _score(
        self, model: Any, batch: list[tuple[Prompt, list[int]]]
    ) -> list[Answer | NoAnswerError]:
        """Padding on the right cannot reach earlier positions of any causal model."""
        import torch

        inputs = self._pad(batch, left=False)
        last = inputs["attention_mask"].sum(1) - 1
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            inputs["logits_to_keep"], last = last.unique(return_inverse=True)
        logits = model(**inputs, use_cache=False).logits[torch.arange(len(batch)), last]
        probs = logits.cpu().double().softmax(-1)
        return [
            NoAnswerError(f"{self._name} gives NaN in {self._dtype}; use --dtype float32")
            if row.isnan().any()
            else Answer(
                mass=[row[ids].sum().item() for ids in self._letter_tokens[: prompt.n_options]]
            )
            for row, (prompt, _) in zip(probs, batch, strict=True)
        ]

    def _generate(self, model: Any, batch: list[tuple[Prompt, list[int]]]) -> list[Answer]:
        inputs = self._pad(batch, left=True)
        generated = model.generate(
            **inputs,
            max_new_tokens=self._max_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            pad_token_id=self._pad_id,
        )[:, inputs["input_ids"].shape[1] :]
        texts = self._tokenizer.batch_decode(generated, skip_special_tokens=True)
        ends = set(np.atleast_1d(model.generation_config.eos_token_id).tolist())
        return [
            Answer(text=text, cut=ends.isdisjoint(tokens))
            for text, tokens in zip(texts, generated.tolist(), strict=True)
        ]
