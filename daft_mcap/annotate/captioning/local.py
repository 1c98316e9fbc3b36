"""Gets answers from a `transformers` model in this process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daft_mcap.annotate.captioning.backend import Failure, Message, chat, cut_short
from daft_mcap.errors import McapError, MissingExtraError, import_extra
from daft_mcap.runtime import cache, cores, lock

DEFAULT_MODEL = "Qwen/Qwen3-VL-4B-Instruct"


@dataclass(frozen=True)
class LocalBackend:
    model: str
    batch_size: int

    def answer(self, messages: Sequence[Message], schema: str, max_tokens: int) -> list[str | Failure]:
        answers: list[str | Failure] = []
        for start in range(0, len(messages), self.batch_size):
            # Daft's threads share one copy of a model, which already uses every core or the GPU.
            with lock("caption_model"):
                answers += load_model(self.model).answer(messages[start : start + self.batch_size], schema, max_tokens)
        return answers


class LoadedModel:
    def __init__(self, name: str) -> None:
        torch, transformers = import_extra("torch", "caption"), import_extra("transformers", "caption")
        guidance = import_extra("llguidance.hf", "caption")
        self.name = name
        torch.set_num_threads(min(torch.get_num_threads(), cores()))  # PyTorch does not see a container's quota.
        device, dtype = "cpu", torch.float32
        if torch.cuda.is_available():
            device, dtype = "cuda", torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
        try:
            self.processor = transformers.AutoProcessor.from_pretrained(name)
            self.network = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(device)
        except ImportError as error:
            raise MissingExtraError(
                f"The caption model {name!r} lacks a library: {' '.join(str(error).split())[:300]} "
                "In a checkout of daft-mcap, run: pip install '.[caption]'"
            ) from error
        except Exception as error:  # Loading runs code of many libraries, whose errors share no class.
            raise McapError(
                f"The caption model {name!r} cannot be loaded: {' '.join(str(error).split())[:500]} "
                "Pass the Hub name or the folder of a vision-language model as model, or a server as base_url."
            ) from error
        # Tiling is for documents. It would enlarge each small frame to 17 pictures.
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False
        tokenizer = self.processor.tokenizer
        tokenizer.padding_side = "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        logits = self.network.config.get_text_config().vocab_size
        self.vocabulary = guidance.from_tokenizer(tokenizer, n_vocab=max(logits, len(tokenizer)))

    def answer(self, messages: Sequence[Message], schema: str, max_tokens: int) -> list[str | Failure]:
        """Halves a batch that does not fit into the GPU's memory."""
        import torch

        try:
            return self._generate(messages, schema, max_tokens)
        except torch.OutOfMemoryError:
            if len(messages) == 1:
                raise McapError(
                    f"The caption model {self.name!r} ran out of GPU memory on one clip. "
                    "Pass fewer frames_per_camera, smaller frames or a smaller model."
                ) from None
        halves = messages[: len(messages) // 2], messages[len(messages) // 2 :]
        return [answer for half in halves for answer in self.answer(half, schema, max_tokens)]

    def _generate(self, messages: Sequence[Message], schema: str, max_tokens: int) -> list[str | Failure]:
        constraint = _SchemaConstraint(self.vocabulary, schema, len(messages))
        chats = [chat(message, lambda picture: {"type": "image", "image": picture}) for message in messages]
        inputs = self.processor.apply_chat_template(
            chats,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True},
        ).to(self.network.device, dtype=self.network.dtype)
        end = self.vocabulary.eos_token
        tokens = self.network.generate(
            **inputs,
            logits_processor=[constraint],
            do_sample=False,
            num_beams=1,
            max_new_tokens=max_tokens,
            eos_token_id=end,
            pad_token_id=end,
        )
        answers: list[str | Failure] = []
        for row, matcher in zip(tokens[:, inputs["input_ids"].shape[1] :].tolist(), constraint.matchers, strict=True):
            if matcher.is_error():
                answers.append(Failure(f"The answer could not be held to the schema: {matcher.get_error()[:200]}"))
            elif end in row:
                answers.append(self.vocabulary.decode_str(row[: row.index(end)]))
            else:
                answers.append(cut_short(max_tokens))
        return answers


def load_model(name: str) -> LoadedModel:
    return cache("caption_models").load(name, lambda: LoadedModel(name))


class _SchemaConstraint:
    """A logits processor that rules out each token which would lead its row away from the schema."""

    def __init__(self, vocabulary: Any, schema: str, rows: int) -> None:
        from llguidance import LLMatcher

        # Free whitespace lets a small model write blanks until it runs out of tokens.
        grammar = LLMatcher.grammar_from_json_schema(
            schema, defaults={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        )
        matcher = LLMatcher(vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise McapError(f"The caption schema cannot constrain a model: {matcher.get_error()}. Simplify it.")
        self.matchers = [matcher.deep_copy() for _ in range(rows)]
        self._started = False

    def __call__(self, tokens: Any, scores: Any) -> Any:
        import torch

        if self._started:
            for matcher, token in zip(self.matchers, tokens[:, -1].tolist(), strict=True):
                if not matcher.is_stopped():
                    matcher.consume_token(token)
        self._started = True
        allowed = np.stack([np.frombuffer(matcher.compute_logit_bias(), np.uint8) for matcher in self.matchers])
        banned = torch.from_numpy(allowed[:, : scores.shape[1]] == 0).to(scores.device)
        return scores.masked_fill(banned, -torch.inf)
