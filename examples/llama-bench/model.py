"""Writes model.gguf: a tiny Llama with random weights, so that the example downloads no model.

llama-bench feeds it random tokens, and needs no vocabulary. Name your own model in its place.
"""

import struct
from pathlib import Path

import numpy as np

WIDTH, HIDDEN, LAYERS, TOKENS = 256, 768, 4, 4096
UINT32, FLOAT32, STRING = 4, 6, 8  # These are GGUF's types of values.
SETTINGS = {
    "general.architecture": "llama",
    "tokenizer.ggml.model": "no_vocab",
    "llama.vocab_size": TOKENS,
    "llama.context_length": 2048,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.block_count": LAYERS,
    "llama.attention.head_count": 4,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
LAYER = {f"attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
LAYER |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "ffn_down": (WIDTH, HIDDEN)}
LAYER |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
SHAPES = {"token_embd": (TOKENS, WIDTH), "output_norm": (WIDTH,)}
SHAPES |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in LAYER.items()}


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def setting(value):
    if isinstance(value, str):
        return struct.pack("<I", STRING) + text(value)
    if isinstance(value, int):
        return struct.pack("<II", UINT32, value)
    return struct.pack("<If", FLOAT32, value)


header = b"GGUF" + struct.pack("<IQQ", 3, len(SHAPES), len(SETTINGS))
header += b"".join(text(key) + setting(value) for key, value in SETTINGS.items())
random, data = np.random.default_rng(0), bytearray()
for name, shape in SHAPES.items():
    is_half = len(shape) > 1
    header += text(f"{name}.weight")
    header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], is_half, len(data))
    data += random.normal(0, 0.02, shape).astype("<f2" if is_half else "<f4").tobytes()
Path("model.gguf").write_bytes(header + bytes(-len(header) % 32) + data)
