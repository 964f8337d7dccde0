"""Report the bytes of ARC's action history and state, beside a history of 904 float32 fields.

python benchmarks/arc_history_bytes.py
"""

from typing import Any

import gridscope as gs

RECORDS = 1000
# One layout for every format: a 30x30 mask and four fields of metadata, all float32.
BASELINE_BYTES = RECORDS * 904 * 4


def bytes_of(tree: Any) -> int:
    sizes: list[int] = []
    gs.tree_map(lambda leaf: sizes.append(leaf.nbytes), tree)
    return sum(sizes)


def main() -> None:
    plain = bytes_of(gs.make("arc").reset(0)[0])
    whole_baseline = plain + BASELINE_BYTES
    print(f"A state without history takes {plain:,} bytes. With {RECORDS:,} records:\n")
    print("| Format | Fields | History bytes | Saved | State bytes | Saved |")
    print("|---|---|---|---|---|---|")
    print(f"| baseline | 904 | {BASELINE_BYTES:,} | | {whole_baseline:,} | |")
    for form in ("point", "bbox", "mask"):
        state, _ = gs.make("arc", selection_format=form, history=RECORDS).reset(0)
        history, whole = state.history.nbytes, bytes_of(state)
        print(
            f"| {form} | {state.history.shape[1]} | {history:,} | "
            f"{1 - history / BASELINE_BYTES:.2%} | {whole:,} | {1 - whole / whole_baseline:.2%} |"
        )


if __name__ == "__main__":
    main()
