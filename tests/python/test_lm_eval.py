"""lm-evaluation-harness scores a model through the server as it does through transformers."""

import json

import lm_eval
import pytest
from lm_eval.tasks import TaskManager

from serving import serving

CITIES = {
    "France": "Paris",
    "Italy": "Rome",
    "Japan": "Tokyo",
    "Egypt": "Cairo",
    "Peru": "Lima",
    "Syria": "Damascus",
}
COMMON = {"dataset_path": "json", "test_split": "test", "doc_to_text": "The capital of {{country}} is"}
TASKS = {
    "choice": {
        "output_type": "multiple_choice",
        "doc_to_choice": "cities",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    },
    "greedy": {
        "output_type": "loglikelihood",
        "doc_to_target": " {{city}}",
        "metric_list": [{"metric": "acc"}, {"metric": "perplexity"}],
    },
    "written": {
        "output_type": "generate_until",
        "doc_to_target": " {{city}}",
        "generation_kwargs": {"until": [".", ","], "max_gen_toks": 4, "do_sample": False},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    },
}


def test_scores_match_its_transformers_back_end(gpt2, tmp_path):
    cities = list(CITIES.values())
    rows = [
        {"country": country, "city": city, "cities": cities, "label": cities.index(city)}
        for country, city in CITIES.items()
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {
        "dataset_kwargs": {
            "data_files": {"test": str(tmp_path / "rows.jsonl")},
            "cache_dir": str(tmp_path / "cache"),
        }
    }
    for name, task in TASKS.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name} | COMMON | data | task))
    tasks = TaskManager(include_path=str(tmp_path), include_defaults=False)

    def evaluate(kind, **arguments):
        return lm_eval.simple_evaluate(
            kind, arguments, list(TASKS), task_manager=tasks, bootstrap_iters=0, batch_size=4, device="cpu"
        )

    expected = evaluate("hf", pretrained=str(gpt2), dtype="float32")
    with serving(gpt2) as server:
        served = evaluate("local-completions", model=str(gpt2), base_url=f"{server.url}/v1/completions")
    for name in TASKS:
        ours, theirs = (
            {key: value for key, value in run["results"][name].items() if isinstance(value, float)}
            for run in (served, expected)
        )
        assert ours and ours == pytest.approx(theirs, rel=2e-3)
    assert served["results"]["choice"]["acc,none"] > 0 and served["results"]["greedy"]["perplexity,none"] > 1
    for ours, theirs in zip(*(run["samples"]["written"] for run in (served, expected)), strict=True):
        assert ours["filtered_resps"] == theirs["filtered_resps"]
