"""plm-decompressed on simulated chips and seeds that it was not tuned on."""

from dataclasses import replace

import pytest
import tomlkit

import affybench
from affybench.data.dataset_registry import list_default_datasets
from affybench.runtime.paths import get_catalogue_directory
from affybench.steps.contract import Expression, Scale, step

METHOD = "plm-decompressed"


@step("scale", takes=(Scale.LOG2,))
def multiply_values(expression: Expression, *, by: float = 1.0) -> Expression:
    return replace(expression, values=expression.values * by, se=None)


def write_reseeded_datasets(directory, seed):
    for name in list_default_datasets():
        table = tomlkit.parse((get_catalogue_directory("datasets") / f"{name}.toml").read_text())
        table["simulator"]["chip"]["seed"] += 1000 * seed
        path = directory / f"new-{name}.toml"
        path.write_text(tomlkit.dumps(table))
        yield path


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_ranks_first_on_simulated_data(seed, tmp_path, record):
    scaled_recipes = [
        affybench.recipe({"scale": multiply_values, "by": by}, base="plm", name=f"plm × {by}")
        for by in (1.3, 1.4, 1.45, 1.5, 1.55, 1.6, 1.7)
    ]
    scores = affybench.run(
        list(write_reseeded_datasets(tmp_path, seed)), ["all", *scaled_recipes], seed=seed
    )
    verdict = affybench.verdict(scores, reference=METHOD).set_index("method")
    assert verdict.loc[METHOD, "rank"] == 1
    assert not verdict.loc[METHOD, "apart"]
    competitors = verdict.drop(METHOD).dropna(subset="score").sort_values("score", ascending=False)
    measures = competitors[~competitors.index.str.contains("×")]
    for competitor in (competitors.iloc[0], measures.iloc[0]):
        record(
            f"{METHOD} minus {competitor.name}, seed {seed} (simulated)",
            f"{verdict.loc[METHOD, 'score']:.3f} − {competitor.score:.3f} "
            f"= {-competitor.difference:.4f} "
            f"[{-competitor.difference_high:.3f}, {-competitor.difference_low:.3f}]",
        )
    assert (competitors.difference <= -0.03).all()
    assert (competitors.difference_high < 0).all()
