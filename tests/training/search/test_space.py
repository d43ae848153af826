"""Which candidates a recipe stands for, and how they are grouped and ranked. No training."""

import tomllib
from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pytest

from mlpserve.errors import InvalidInput, TrainingFailed
from mlpserve_training.recipe.toml_file import read_keys
from mlpserve_training.search.groups import divide
from mlpserve_training.search.heat_maps import heat_maps
from mlpserve_training.search.outcome import Journal, Outcome
from mlpserve_training.search.pages import write_leaderboard, write_page
from mlpserve_training.search.plan import plan_search
from mlpserve_training.search.ranking import rank, within_noise
from mlpserve_training.search.space import Candidate
from tests.support.docs import ROOT, examples

X, NOISE = np.random.default_rng(0).normal(size=(2, 500))
FRAME = pl.DataFrame({"x": X, "y": X + NOISE})
OWN = """
[network]
layers = [{ units = 7, activation = "elu", kernel = "he_normal" }, { units = 3, dropout = 0.5 }]
"""


def planned(text="", frame=FRAME, **options):
    return plan_search(frame, tomllib.loads(text), target="y", **options)


def test_the_abalone_grid_is_the_published_one():
    keys = read_keys(ROOT / "models/abalone/search.toml")
    del keys["data"]
    shapes = [*product(range(5, 31, 5), repeat=2), (1, 10), (10, 1), (2, 2)]
    seconds = ("linear", "tanh", "relu", "sigmoid")
    expected = {Candidate(shape, ("linear", name), 0.001) for shape in shapes for name in seconds}
    found = plan_search(FRAME, keys, target="y").candidates
    assert (len(found), {*found}) == (156, expected)


def test_the_documented_spaces_have_the_sizes_that_they_state():
    for text in examples("docs/search.md", "The space", "toml"):
        assert f"# {len(planned(text).candidates)} candidates" in text


def test_with_no_choices_everything_is_varied_and_the_fitting_suits_the_table():
    search = planned()
    assert len({*search.candidates}) == len(planned(OWN).candidates) == 3 * 4 * 3 * 3
    assert search.job.recipe.fitting.batch_size == 16
    assert planned("[fitting]\nbatch_size = 5").job.recipe.fitting.batch_size == 5
    assert planned(OWN).job.recipe.fitting.epochs == 200


def test_what_the_space_leaves_out_stays_as_the_recipe_has_it():
    search = planned(OWN + "[fitting]\nrate = 0.02\n[search]\ndepths = [0, 3]")
    assert search.candidates == (
        Candidate((), (), 0.02),
        Candidate((7, 3, 3), ("elu", "relu", "relu"), 0.02),
    )
    layers = search.job_for(search.candidates[1]).recipe.network.layers
    assert [(layer.kernel, layer.dropout) for layer in layers] == [
        ("he_normal", 0),
        *[("glorot_uniform", 0.5)] * 2,
    ]


def test_a_huge_space_is_sampled_by_seed_without_being_listed():
    text = f"[search]\ndepths = [2, 30]\nlayers = [{'{ widths = [1, 2, 3, 4, 5, 6] },' * 30}]"
    first, again, other = (planned(text, samples=50, seed=seed).candidates for seed in (0, 0, 1))
    assert first == again != other
    assert Counter(len(candidate.widths) for candidate in {*first}) == {2: 25, 30: 25}
    assert {*planned(samples=1000).candidates} == {*planned().candidates}
    with pytest.raises(InvalidInput, match="the limit is 10,000; --samples"):
        planned(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[search]\nwidth = [1]", 'search: unknown key "width"; did you mean "widths"?'),
        ("[search]\nwidths = []", "search.widths"),
        ("[search]\nwidths = [4, 0]", "search.widths[1]: 0 will not do"),
        ("[search]\nactivations = ['gelu']", "search.activations[0]"),
        ("[search]\nlayers = [{ unit = 3 }]", 'search.layers[0]: unknown key "unit"'),
        ("[search]\nrates = { between = [0, 1], count = 3 }", "search.rates.between[0]"),
        ("[search]\nrates = { betwen = [1, 2], count = 3 }", 'unknown key "betwen"'),
        ("[search]\ndepths = [1]\nlayers = [{}, {}]", "2 layers, but no depth is above 1"),
        ("search = 3", "search: 3 will not do"),
        ("[fitting]\nvalidation_fraction = 0", "ranks on validation rows"),
        ("time_limit = 5", "time_limit does not apply to a search"),
    ],
)
def test_a_bad_space_is_refused_by_key(text, message):
    with pytest.raises(InvalidInput) as caught:
        planned(text, samples=5)
    assert message in str(caught.value)


def test_groups_hold_each_candidate_once_and_keep_large_from_small():
    search = planned("[search]\nwidths = [2, 3, 1000]\ndepths = [0, 2]")
    groups = divide(search)
    assert sorted(index for group in groups for index in group) == [*range(len(search.candidates))]
    shapes = [{search.candidates[index].widths for index in group} for group in groups]
    assert shapes[0] == {(1000, 1000)}
    assert shapes[-2:] == [{(2, 2), (3, 3)}, {()}]


def test_the_folder_changes_with_whatever_decides_an_outcome(tmp_path):
    def folder(*arguments, **options):
        return Journal(tmp_path, planned(*arguments, **options)).folder

    doubled = FRAME.with_columns(pl.col("y") * 2)
    others = [folder(seed=1), folder(samples=9), folder(frame=doubled), folder(test_fraction=0.3)]
    others += [folder("[fitting]\nloss = 'mae'"), folder("[serving]\nbounds = { minimum = 0 }")]
    assert folder() == folder(name="renamed")
    assert len({folder(), *others}) == 7


def test_copies_of_a_row_are_no_further_evidence():
    gaps = np.random.default_rng(0).normal(size=100)
    gaps += 0.1 - gaps.mean()  # about one standard error
    assert within_noise(gaps, np.arange(100))
    assert not within_noise(gaps.repeat(10), np.arange(1000))
    assert within_noise(gaps.repeat(10), np.arange(100).repeat(10))


def ranked(search, errors):
    sizes = np.array([candidate.widths[0] for candidate in search.candidates])
    outcome = Outcome(np.arange(400), np.float32(errors), sizes, np.ones_like(sizes))
    return rank(search, [tuple(range(len(sizes)))], lambda _: outcome)


def test_the_leaderboard_its_files_and_the_smallest_within_noise(tmp_path):
    text = "[search]\nwidths = [1, 2, 3, 4]\ndepths = [1]\nactivations = ['relu']\nrates = [0.1]"
    search, noise = planned(text), NOISE[:400]
    board = ranked(search, [noise * 2, noise[::-1] * 1.01, noise * np.nan, noise])
    assert [(e.parameters, e.within_noise) for e in board.entries] == [
        (4, True),
        (2, True),
        (1, False),
        (3, False),
    ]
    assert board.smallest.parameters == 2
    assert [remark for *_, remark in board.leaders(1)] == ["best", "smallest within noise"]
    (heat,) = heat_maps(board)
    assert heat.across.labels == ["1", "2", "3", "4"]
    assert [round(heat.cells[0, at].strength) for at in range(4)] == [0, 1, 0, 1]

    journal = Journal(tmp_path, search)
    journal.create()
    page = write_page(journal, "model", board, ["To serve it:"], "mlpserve serve")
    written = pl.read_csv(write_leaderboard(journal, board))
    assert written["validation_mae"][0] == pytest.approx(np.abs(noise).mean())
    assert written["diverged"].to_list() == [False, False, False, True]
    assert "Left out: 2 that diverged or were far worse" in page.read_text()
    assert '<pre id="next">mlpserve serve</pre>' in page.read_text()
    far = ranked(search, [noise * 2.5, noise * 1.01, noise * 1.02, noise])
    assert "Left out: 1 that" in write_page(journal, "model", far, [], "").read_text()
    with pytest.raises(TrainingFailed, match="no candidate's loss stayed a finite number"):
        ranked(search, np.full((4, 400), np.inf))


def test_the_score_follows_the_loss_unless_it_is_chosen():
    space = "[search]\nwidths = [1, 2]\ndepths = [1]\nactivations = ['relu']\nrates = [0.1]\n"
    errors = [np.ones(400), np.r_[100, np.zeros(399)]]
    by_mae = "[fitting]\nloss = 'mae'"
    texts = space, space + by_mae, space + "rank_by = 'rmse'\n" + by_mae
    assert [ranked(planned(text), errors).best.parameters for text in texts] == [1, 2, 1]
