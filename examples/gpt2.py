"""Prints GPT-2's greedy continuation of a prompt, with each layer divided among the workers."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import opchain as oc

Weights = dict[str, oc.Tensor]

# The axis along which the ranks divide each of these. Every rank has all of the others.
SPLITS = {"c_attn.weight": 1, "c_attn.bias": 0, "c_fc.weight": 1, "c_fc.bias": 0}
SPLITS |= {"c_proj.weight": 0, "wte.weight": 0}


def share(rank: oc.Rank, length: int, start: int = 0) -> slice:
    first, end = (start + length * n // rank.size for n in (rank.index, rank.index + 1))
    return slice(first, end)


def read_share(rank: oc.Rank, file: Path, name: str, shape: tuple[int, ...]) -> oc.Tensor:
    axis = SPLITS.get(".".join(name.split(".")[-2:]))
    if axis is None:
        return oc.load(file, name, device=rank.device)
    # Queries, keys and values lie side by side, and a rank takes its heads of each.
    width = shape[axis] // (3 if "c_attn" in name else 1)
    shares = [
        (slice(None),) * axis + (share(rank, width, n),) for n in range(0, shape[axis], width)
    ]
    return oc.concat([oc.load(file, name, index=s, device=rank.device) for s in shares], axis=axis)


def load(cluster: oc.Cluster, rank: oc.Rank, file: Path) -> Weights:
    """A rank's weights. They are published, so standing workers have them at the next run."""
    version = f"gpt2/{file.stat().st_ino}-{file.stat().st_mtime_ns}/{rank.index}-of-{rank.size}"
    weights = {}
    for name, (_, shape) in oc.load_header(file).items():
        if name.endswith("weight") or len(shape) == 1:  # Not the causal masks of old files.
            try:
                tensor = cluster.lookup(f"{version}/{name}").to_device(rank.device)
            except oc.NotFoundError:
                tensor = read_share(rank, file, name, shape)
                oc.publish(f"{version}/{name}", tensor)
            weights[name.removeprefix("transformer.")] = tensor
    return weights


class Gpt2:
    def __init__(self, cluster: oc.Cluster, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.group = oc.Group(cluster.devices)
        if self.config["n_head"] % len(self.group):
            raise ValueError(
                f"{len(self.group)} workers can't divide {self.config['n_head']} heads"
            )
        self.weights = [load(cluster, rank, folder / "model.safetensors") for rank in self.group]
        self.step = self.group.function(self.next_token)

    def next_token(
        self, rank: oc.Rank, cache: list[oc.Tensor], tokens: oc.Tensor, start: int
    ) -> oc.Tensor:
        """What follows `tokens`, which stand at `start`. Their keys and values go into `cache`."""
        w, vocabulary = self.weights[rank.index], self.config["vocab_size"]

        def norm(x: oc.Tensor, name: str) -> oc.Tensor:
            eps = self.config["layer_norm_epsilon"]
            return oc.layer_norm(x, w[f"{name}.weight"], w[f"{name}.bias"], eps=eps)

        def split(x: oc.Tensor, name: str) -> oc.Tensor:
            return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

        def join(x: oc.Tensor, name: str) -> oc.Tensor:
            total: oc.Tensor = rank.all_reduce(x @ w[f"{name}.weight"])
            return total + w[f"{name}.bias"]

        own = share(rank, vocabulary)
        mine = (own.start <= tokens) & (tokens < own.stop)
        words = w["wte.weight"][(tokens - own.start) * mine] * mine[:, None]
        positions = start + oc.arange(len(tokens))
        x = rank.all_reduce(words) + w["wpe.weight"][positions]
        _, heads, length, width = cache[0].shape
        visible = oc.arange(length) <= positions[:, None]
        for n, past in enumerate(cache):
            qkv = split(norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
            qkv = oc.moveaxis(qkv.reshape(-1, 3, heads, width), 0, 2)
            past[:, :, positions] = qkv[1:]
            attended = oc.attention(qkv[0], past[0], past[1], mask=visible)
            x += join(oc.moveaxis(attended, 0, 1).reshape(len(x), -1), f"h.{n}.attn.c_proj")
            hidden = oc.gelu_tanh(split(norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc"))
            x += join(hidden, f"h.{n}.mlp.c_proj")
        counts = [
            share(each, vocabulary).stop - share(each, vocabulary).start for each in self.group
        ]
        logits = rank.all_gather(w["wte.weight"] @ norm(x[-1], "ln_f"), counts=counts)
        return oc.argmax(logits, keepdims=True)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        """There are two traces: one for the prompt, and one for every later token."""
        config, length = self.config, len(prompt) + count
        if not prompt or length > config["n_positions"]:
            raise ValueError(f"it needs a prompt, and has room for {config['n_positions']} tokens")
        heads, width = config["n_head"] // len(self.group), config["n_embd"] // config["n_head"]
        shape = (2, heads, length, width)
        caches = [
            [oc.zeros(shape, dtype=oc.float32, device=device) for _ in range(config["n_layer"])]
            for device in self.group.devices
        ]
        tokens, start = self.group.replicate(oc.asarray(prompt)), 0
        for end in range(len(prompt), length):
            tokens, start = self.step(caches, tokens, start), end
            yield int(tokens[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", default="2", help="how many to launch, or ADDRESS,...")
    parser.add_argument("--prompt", default="The best way to move a mountain is")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--model", default="openai-community/gpt2", help="on the Hub, or a folder")
    given = parser.parse_args()

    folder = Path(given.model)
    if not folder.is_dir():
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        folder = Path(snapshot_download(given.model, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(given.prompt).ids

    start = time.perf_counter()
    workers = given.workers
    with (
        oc.launch(int(workers)) if workers.isdigit() else oc.connect(workers.split(",")) as cluster
    ):
        model = Gpt2(cluster, folder)
        loaded = time.perf_counter()
        text, count = tokenizer.decode_stream(prompt), 0
        print(given.prompt, end="")
        for token in model.generate(prompt, given.tokens):
            print(text.step(token) or "", end="", flush=True)
            count += 1
        rate = count / (time.perf_counter() - loaded)
    print(flush=True)
    print(f"ready in {loaded - start:.2f} s, then {rate:.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError, oc.Error) as error:
        sys.exit(f"gpt2: {error}")
