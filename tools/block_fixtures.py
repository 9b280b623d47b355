#!/usr/bin/env python3
"""Write random blocks of each tensor type, with the values that gguf-py decodes from them.

usage: PYTHONPATH=LLAMA_CPP_SOURCE/gguf-py block_fixtures.py tests/fixtures/blocks.safetensors

For each type, `<TYPE>.bytes` holds the blocks and `<TYPE>.values` their f32 values. The metadata maps
the name of every ggml type to its id. Needs numpy and safetensors.
"""

import sys

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from safetensors.numpy import save_file

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
TYPES += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
TYPES += ["TQ1_0", "TQ2_0", "Q1_0", "Q2_0", "NVFP4", "F8_E4M3"]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rng = np.random.default_rng(0)
    tensors: dict[str, np.ndarray] = {}
    for name in TYPES:
        kind = GGMLQuantizationType[name]
        block_len, block_bytes = GGML_QUANT_SIZES[kind]
        candidates = rng.integers(0, 256, (256, block_bytes), dtype=np.uint8)
        with np.errstate(invalid="ignore", over="ignore"):
            finite = np.isfinite(dequantize(candidates, kind)).all(axis=1)
        blocks = candidates[finite][: max(3, 128 // block_len)]
        tensors |= {f"{name}.bytes": blocks, f"{name}.values": dequantize(blocks, kind)}
    save_file(tensors, sys.argv[1], metadata={kind.name: str(kind.value) for kind in GGMLQuantizationType})


if __name__ == "__main__":
    main()
