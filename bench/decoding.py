"""The `gpt2` workload: examples/gpt2.py, and the same model in PyTorch, alone and over Gloo."""

import functools
import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from launchers import on_gloo_ranks
from measure import Samples

MODEL = Path(__file__).resolve().parent.parent / "build/gpt2"
TOKENS = 64
PROMPTS = (
    "The best way to move a mountain is",
    "Hello",
    "In 1905, a clerk at the patent office in Bern",
    "def quicksort(items):",
    "Über den Wolken, 雲の上, there was nothing to see but",
)


def encoded_prompts() -> list[list[int]]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    return [tokenizer(prompt).input_ids for prompt in PROMPTS]


def measure(who: str, prompts: str, generate: Callable[[list[int]], Iterable[int]]) -> Samples:
    """Each prompt's tokens, and their rate from the second on, before which all is compiled."""
    samples: Samples = {who: []}
    for n, prompt in enumerate(json.loads(prompts)):
        times, tokens = zip(*((time.perf_counter(), t) for t in generate(prompt)), strict=True)
        samples[who].append((TOKENS - 2) / (times[-1] - times[1]))
        samples[f"tokens {n}"] = list(tokens)
    return samples


def decode_on_opchain(prompts: str, workers: str) -> Samples:
    from gpt2 import Gpt2

    import opchain as oc

    with oc.launch(int(workers)) as cluster:
        model = Gpt2(cluster, MODEL)
        return measure("opchain", prompts, lambda prompt: model.generate(prompt, TOKENS))


def decode_on_transformers(prompts: str) -> Samples:
    import torch
    from transformers import GPT2LMHeadModel

    torch.set_num_threads(2)
    model = GPT2LMHeadModel.from_pretrained(MODEL)

    @torch.inference_mode()
    def generate(prompt: list[int]) -> Iterator[int]:
        tokens, past = torch.tensor([prompt]), None
        for _ in range(TOKENS):
            output = model(tokens, past_key_values=past, use_cache=True, logits_to_keep=1)
            tokens, past = output.logits.argmax(-1), output.past_key_values
            yield int(tokens)

    return measure("transformers", prompts, generate)


def torch_weights(rank: int, ranks: int) -> dict[str, Any]:
    """Divided as the example divides them, except that every rank can look any word up."""
    import torch
    from safetensors.torch import load_file

    weights = load_file(MODEL / "model.safetensors")
    weights["head"] = weights["wte.weight"].tensor_split(ranks)[rank]
    for name, each in weights.items():
        if "c_attn" in name:
            each = torch.cat([third.chunk(ranks, -1)[rank] for third in each.chunk(3, -1)], -1)
        elif "c_fc" in name or name.endswith("c_proj.weight"):
            each = each.chunk(ranks, -1 if "c_fc" in name else 0)[rank]
        weights[name] = each.contiguous().clone()
    return dict(weights)


def torch_rank(who: str, prompts: str, ranks: int, rank: int) -> Samples:
    """No modules and a cache that is made once, which is faster than transformers."""
    import torch
    from torch import distributed
    from torch.nn import functional

    w, layers, heads = torch_weights(rank, ranks), 12, 12 // ranks

    def norm(x: Any, name: str) -> Any:
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def split(x: Any, name: str) -> Any:
        return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weight"])

    def join(x: Any, name: str) -> Any:
        if ranks == 1:
            return split(x, name)
        x = x @ w[f"{name}.weight"]
        distributed.all_reduce(x)
        return x + w[f"{name}.bias"]

    def best(logits: Any) -> int:
        if ranks == 1:
            return int(logits.argmax())
        own = torch.tensor([logits.max(), logits.argmax(), len(logits)])
        found = torch.empty(ranks, 3)
        distributed.all_gather(list(found), own)
        winner = int(found[:, 0].argmax())
        return int(found[:winner, 2].sum() + found[winner, 1])

    @torch.inference_mode()
    def generate(tokens: list[int]) -> Iterator[int]:
        cache, start = torch.zeros(layers, 2, 1, heads, len(tokens) + TOKENS, 64), 0
        for end in range(len(tokens), len(tokens) + TOKENS):
            x = w["wte.weight"][tokens] + w["wpe.weight"][start:end]
            for n, past in enumerate(cache):
                qkv = split(norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
                qkv = qkv.view(1, -1, 3, heads, 64).permute(2, 0, 3, 1, 4)
                past[..., start:end, :] = qkv[1:]
                attended = functional.scaled_dot_product_attention(
                    qkv[0], *past[..., :end, :], is_causal=start == 0
                )
                x += join(attended.transpose(1, 2).reshape(len(x), -1), f"h.{n}.attn.c_proj")
                hidden = split(norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
                x += join(functional.gelu(hidden, approximate="tanh"), f"h.{n}.mlp.c_proj")
            tokens, start = [best(functional.linear(norm(x[-1:], "ln_f"), w["head"])[0])], end
            yield tokens[0]

    return measure(who, prompts, generate)


def decode_on_torch(prompts: str) -> Samples:
    import torch

    torch.set_num_threads(2)
    return torch_rank("PyTorch", prompts, 1, 0)


def decode_on_gloo(prompts: str) -> Samples:
    return on_gloo_ranks(functools.partial(torch_rank, "Gloo", prompts, 2))
