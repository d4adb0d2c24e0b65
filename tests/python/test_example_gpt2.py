"""examples/gpt2.py decodes a tiny random model as plain NumPy does, however it is divided."""

import json
import os

import gpt2
import numpy as np
import pytest
from conftest import worker_status
from programs import PATIENCE, Standing, run_example
from safetensors.numpy import save_file

import opchain as oc

LAYERS, HEADS, WIDTH, WORDS, POSITIONS = 2, 6, 48, 29, 40
LETTERS = "abcdefghijklmnopqrstuvwxyz .,"


def random_weights(seed):
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    layer = {"ln_1": (1,), "attn.c_attn": (1, 3), "attn.c_proj": (1, 1)}
    layer |= {"ln_2": (1,), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    parts = {f"h.{n}.{name}": size for n in range(LAYERS) for name, size in layer.items()}
    for name, size in (parts | {"ln_f": (1,)}).items():
        shapes[f"{name}.weight"] = tuple(WIDTH * each for each in size)
        shapes[f"{name}.bias"] = (WIDTH * size[-1],)
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal(shape, "float32") * (0.1 if "bias" in name else 0.5)
        for name, shape in shapes.items()
    }


def on_numpy(w, tokens, count):
    """With no cache, and in float64."""

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    tokens = list(tokens)
    for _ in range(count):
        x = w["wte.weight"][tokens].astype(float) + w["wpe.weight"][: len(tokens)]
        for h in (f"h.{n}" for n in range(LAYERS)):
            qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
            q, k, v = qkv.reshape(len(x), 3, HEADS, -1).transpose(1, 2, 0, 3)
            odds = np.tril(np.exp(q @ k.mT / np.sqrt(WIDTH // HEADS)))
            attended = odds / odds.sum(-1, keepdims=True) @ v
            x += linear(np.hstack(list(attended)), f"{h}.attn.c_proj")
            y = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
            y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
            x += linear(y, f"{h}.mlp.c_proj")
        tokens.append(int(np.argmax(w["wte.weight"] @ norm(x[-1], "ln_f"))))
    return tokens[-count:]


@pytest.fixture
def folder(tmp_path):
    config = {"n_layer": LAYERS, "n_head": HEADS, "n_embd": WIDTH, "vocab_size": WORDS}
    config |= {"n_positions": POSITIONS, "layer_norm_epsilon": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = {"type": "BPE", "vocab": {letter: n for n, letter in enumerate(LETTERS)}, "merges": []}
    tokenizer = {"version": "1.0", "model": model, "decoder": {"type": "Fuse"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    save_file(random_weights(0), tmp_path / "model.safetensors")
    return tmp_path


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_tokens_are_numpys_and_two_traces_serve_them_all(folder, workers):
    lengths = []

    class Watched(gpt2.Gpt2):
        def next_token(self, rank, cache, tokens, start):
            lengths.append(len(tokens))
            return super().next_token(rank, cache, tokens, start)

    prompt, wanted = [3, 28, 0, 14, 15], on_numpy(random_weights(0), [3, 28, 0, 14, 15], 35)
    assert len(set(wanted)) > 5
    with oc.launch(workers) as cluster:
        assert list(Watched(cluster, folder).generate(prompt, 35)) == wanted
    assert lengths == [5] * workers + [1] * workers


def test_standing_workers_keep_the_weights_until_the_file_changes(folder):
    with Standing(folder, 2) as them, oc.connect(them.addresses, timeout=PATIENCE) as own:

        def bytes_taken_to_decode(seed):
            before = worker_status(own.devices[1])["received_bytes"]
            options = ["--workers", them.listed, "--prompt", "so", "--tokens", 2]
            done = run_example("gpt2", "--model", folder, *options)
            wanted = on_numpy(random_weights(seed), map(LETTERS.index, "so"), 2)
            assert done.stdout == "so" + "".join(LETTERS[n] for n in wanted) + "\n", done.stderr
            return worker_status(own.devices[1])["received_bytes"] - before

        first = bytes_taken_to_decode(0)
        assert bytes_taken_to_decode(0) < first / 10
        save_file(random_weights(1), folder / "new")
        os.replace(folder / "new", folder / "model.safetensors")
        assert bytes_taken_to_decode(1) == first


@pytest.mark.parametrize(
    "options, cause",
    [(["--workers", 4], "4 workers can't divide 6 heads"), (["--tokens", 39], "room for 40")],
)
def test_what_the_model_cannot_do_is_refused(folder, options, cause):
    done = run_example("gpt2", "--model", folder, "--prompt", "so", *options)
    assert done.returncode == 1 and cause in done.stderr
