"""Measures how far each kind of compression moves a real model's predictions on real text.

    python bench/quality.py MODEL [--text FILE] [--tokens N] [--heads]

The reference is transformers in F32. Noria's rows come from its engine, so they include its rounding of
activations and KV. The peers' rows are bitsandbytes' own weights, multiplied in F32.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bitsandbytes.functional as bnb
import gguf
import torch
import transformers

from noria import LLM
from noria.cli.report import columns
from noria.compression import compress
from noria.compression.levels import plan_copy
from noria.locate import locate
from noria.settings import EngineSettings

WINDOW = 512
LICENCES = [
    Path("/usr/share/common-licenses") / name for name in ("Artistic", "GFDL-1.3", "GPL-3", "MPL-2.0")
]

Logits = Callable[[list[int]], Any]


def nf4(weight: Any) -> Any:
    return bnb.dequantize_nf4(*bnb.quantize_nf4(weight, blocksize=64))


def blockwise(weight: Any) -> Any:
    return bnb.dequantize_blockwise(*bnb.quantize_blockwise(weight, blocksize=2048))


def windows_of(paths: list[Path], folder: Path, tokens: int) -> list[list[int]]:
    """Windows that are spread evenly over the text."""
    text = " ".join(" ".join(path.read_text().split()) for path in paths)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, verbose=False).input_ids
    count = max(1, min(tokens, len(ids)) // WINDOW)
    return [ids[start : start + WINDOW] for start in range(0, len(ids), len(ids) // count)][:count]


class Judge:
    def __init__(self, folder: Path, windows: list[list[int]]) -> None:
        self._windows = windows
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self._originals = {name: weight.clone() for name, weight in self.model.named_parameters()}
        self._expected = [self.logits(window).log_softmax(-1) for window in windows]

    def logits(self, window: list[int]) -> Any:
        return self.model(torch.tensor([window])).logits[0]

    def score(self, logits: Logits) -> tuple[str, str]:
        divergence = agreed = 0.0
        for window, expected in zip(self._windows, self._expected, strict=True):
            found = torch.as_tensor(logits(window)).log_softmax(-1)
            divergence += float((expected.exp() * (expected - found)).sum())
            agreed += float((expected.argmax(-1) == found.argmax(-1)).sum())
        count = sum(map(len, self._windows))
        return f"{divergence / count:.5f}", f"{agreed / count:.1%}"

    def score_peer(self, rounded: Callable[[Any], Any], everything: bool) -> tuple[str, str]:
        """AirLLM rounds every tensor, as it is stored. transformers rounds only the layers' linear maps."""
        head = self.model.get_output_embeddings()
        for name, weight in self.model.named_parameters():
            module = self.model.get_submodule(name.rpartition(".")[0])
            original = self._originals[name]
            is_layer = weight.ndim > 1 and module is not head and not isinstance(module, torch.nn.Embedding)
            if is_layer and not everything and isinstance(module, transformers.Conv1D):
                weight.copy_(rounded(original.T.contiguous()).T)
            else:
                weight.copy_(rounded(original) if everything or is_layer else original)
        return self.score(self.logits)

    def score_head(self, kind: Any) -> tuple[str, str]:
        """With the output head alone in one of GGUF's formats."""
        for name, weight in self.model.named_parameters():
            weight.copy_(self._originals[name])
        head = self.model.get_output_embeddings()
        original = head.weight
        blocks = gguf.quants.quantize(original.detach().numpy(), kind)
        head.weight = torch.nn.Parameter(torch.from_numpy(gguf.quants.dequantize(blocks, kind)))
        score = self.score(self.logits)
        head.weight = original
        return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--text", type=Path, help="default: four of Debian's common licences")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--heads", action="store_true", help="also round the output head alone")
    arguments = parser.parse_args()
    paths = [arguments.text] if arguments.text else LICENCES
    if not all(path.is_file() for path in paths):
        parser.error("give a file of text with --text")
    torch.set_grad_enabled(False)
    settings = EngineSettings()
    folder = locate(arguments.model, settings)
    judge = Judge(folder, windows_of(paths, folder, arguments.tokens))

    rows = [
        ("", "Bits", "KL", "Same top token"),
        ("Noria, as published", "", *judge.score(LLM(folder).logits)),
    ]
    peers = {"4bit": ("NF4", "4.50", nf4), "8bit": ("blocks of 2,048", "8.02", blockwise)}
    for level, (name, bits, rounded) in peers.items():
        layout = plan_copy(folder, level, None)
        with tempfile.TemporaryDirectory() as out:
            score = judge.score(LLM(compress(folder, level, settings, out=Path(out))).logits)
        rows.append(
            (f"Noria {level}", f"{8 * layout.compressed_bytes / layout.compressed_weights:.2f}", *score)
        )
        rows.append((f"bitsandbytes {name}, layers only", bits, *judge.score_peer(rounded, False)))
        rows.append((f"bitsandbytes {name}, as AirLLM", bits, *judge.score_peer(rounded, True)))
    for name in ("Q4_0", "Q5_0", "Q8_0") if arguments.heads else ():
        rows.append((f"the head alone in {name}", "", *judge.score_head(gguf.GGMLQuantizationType[name])))
    print(columns(rows))


if __name__ == "__main__":
    main()
