"""A tiny checkpoint of every family and format, with the logits that it should give.

`CASES[name](folder, dtype)` writes one and returns its `Expected`. `PUBLISHED`, `RESAVED` and `QUANTISED`
are the three parts of that table.
"""

from dataclasses import replace

import pytest

from families import dense, mixtures, remote_code
from families.quantised import QUANTISED

PUBLISHED = dense.CASES | remote_code.CASES | mixtures.CASES

# These have other tensor names in memory than on disk.
RENAMED = ["qwen2_vl", "qwen2_5_vl", "mistral3", "ministral3", "gemma3", "mixtral", "qwen2_moe", "qwen3_moe"]
RENAMED += ["deepseek_v2", "deepseek_v3", "kimi_k25", "glm4_moe", "qwen3_next", "qwen3_5_moe"]
RENAMED += ["qwen3_vl_moe"]
NOT_RENAMED = ["qwen2-window", "qwen3", "mistral", "phi", "phi3-long", "phi3-partial", "gemma", "gemma2"]
NOT_RENAMED += ["gemma3_text", "glm", "glm4", "llama4", "llama4_text", "gpt_oss", "qwen3_5"]
NOT_RENAMED += ["qwen3_vl", "ministral"]

RESAVED = {
    f"{name}-{form}": replace(PUBLISHED[name], save_options={"save_original_format": original})
    for form, original, names in [("resaved", True, RENAMED + NOT_RENAMED), ("as-in-memory", False, RENAMED)]
    for name in names
}
# A slip in transformers: a rule meant for the vision tower renames the text model's "layers" to "blocks".
del RESAVED["kimi_k25-resaved"]

CASES = PUBLISHED | RESAVED | QUANTISED

pytest.register_assert_rewrite("families.checks")
