#!/usr/bin/env python3
"""Write the codebooks of ggml's IQ types, which are part of the format, as Rust tables.

usage: PYTHONPATH=LLAMA_CPP_SOURCE/gguf-py codebooks.py crates/reprise-formats/src/dtype/codebooks.rs
"""

import sys
from pathlib import Path
from typing import Any

from gguf import quants

HEAD = """//! The codebooks of the IQ types. tools/codebooks.py writes this file from llama.cpp's `gguf` package (MIT licence).
//!
//! An entry has four or eight values, each as the number of one of its type's levels. The first four are the low nibbles
//! of the entry's bytes, and any others the high nibbles.
"""
PER_LINE = 9


def table(kind: Any) -> str:
    kind.init_grid()
    levels = list(kind.grid_map)
    entries = [
        sum(levels.index(value) << (8 * (i % 4) + 4 * (i // 4)) for i, value in enumerate(row))
        for row in kind.grid.reshape(kind.grid_shape)
    ]
    rows = (entries[start : start + PER_LINE] for start in range(0, len(entries), PER_LINE))
    lines = "".join("    " + " ".join(f"{entry:#010x}," for entry in row) + "\n" for row in rows)
    name = kind.__name__
    return (
        f"\n/// What the numbers in [`{name}`] stand for.\n"
        f"pub const {name}_LEVELS: [i8; {len(levels)}] = {levels};\n"
        f"/// {kind.grid_shape[1]} values in each entry.\n"
        f"#[rustfmt::skip]\npub static {name}: [u32; {len(entries)}] = [\n{lines}];\n"
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    kinds = [quants.IQ1_S, quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S]
    Path(sys.argv[1]).write_text(HEAD + "".join(map(table, kinds)))


if __name__ == "__main__":
    main()
