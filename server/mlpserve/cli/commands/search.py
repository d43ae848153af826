"""`mlpserve search`: train many networks at once, rank them, and publish the winner."""

import shlex
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mlpserve.base import extras
from mlpserve.base.formatting import figure
from mlpserve.cli.display.terminal import print_json, print_table, say
from mlpserve.cli.options.arguments import DEFAULT_MODELS, JsonOption, ModelsOption, PromoteOption
from mlpserve.cli.options.preparing import RecipeOption, TableArgument, prepares_table
from mlpserve.errors import InvalidInput

if TYPE_CHECKING:
    from mlpserve.cli.display.bundle_text import NextStep
    from mlpserve_training.search.ranking import Leaderboard
    from mlpserve_training.search.running import Run

_LISTED = 10


@prepares_table
def command(
    table: TableArgument = None,
    *,
    recipe: RecipeOption = None,
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="Try only N candidates, drawn at random.")
    ] = None,
    publish: Annotated[
        Literal["best", "smallest", "none"],
        typer.Option(help="The best candidate, or the smallest within noise of it."),
    ] = "best",
    ray: Annotated[
        str | None,
        typer.Option("--ray", metavar="ADDRESS", help="Train on this running Ray cluster."),
    ] = None,
    store: ModelsOption = DEFAULT_MODELS,
    promote: PromoteOption = False,
    json: JsonOption = False,
    options: dict[str, Any],
) -> None:
    """Try many widths, depths, activations and rates, and publish the winner.

    The same command resumes a search that was interrupted.
    """
    extras.require("train")
    if ray is not None:
        extras.require("ray")
    if promote and publish == "none":
        raise InvalidInput("--promote needs a version, but --publish none makes none")
    from mlpserve.cli.display import training_screen as screen
    from mlpserve_training.search.plan import plan_search
    from mlpserve_training.search.running import Run

    search = plan_search(table, recipe, samples, **options)
    run, trained = Run(search, store.root / search.job.name), None
    with screen.aside(json):
        screen.print_plan(search.job)
        board = _finish(run, ray)
        from mlpserve_training.search.pages import record, write_leaderboard, write_page

        leaderboard = write_leaderboard(run.journal, board)
        _print_leaders(board)
        say(f"Leaderboard: {leaderboard}")
        step = _publishing_step(sys.argv[1:])
        try:
            if publish != "none":
                winner = (board.best if publish == "best" else board.smallest).candidate
                say("")
                say(f"Training {winner}, alone, to publish it.")
                trained = screen.fit(search.job_for(winner), store, promote)
                step = screen.next_step(trained, store, promote)
        finally:  # The search's page is worth having even if the winner was not published.
            page = write_page(run.journal, search.job.name, board, step.purpose, step.command)
            say(f"Heat maps and error against size: {page}")
        say(*step.lines())
    if json:
        found = {
            "candidates": len(board.entries),
            "resumed": run.resumed,
            "rank_by": board.score,
            "best": record(board, 1),
            "smallest": record(board, board.entries.index(board.smallest) + 1),
            "leaderboard": leaderboard,
            "page": page,
        }
        print_json((screen.record(trained) if trained else {}) | {"search": found})


def _publishing_step(arguments: list[str]) -> "NextStep":
    """The same search again, which resumes at its end."""
    from mlpserve.cli.display.bundle_text import NextStep

    kept = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if before != "--publish" and word.partition("=")[0] != "--publish"
    ]
    purpose = "To publish the best candidate, run the search again, which reuses these results:"
    return NextStep((purpose,), shlex.join(["mlpserve", *kept, "--publish", "best"]))


def _finish(run: "Run", ray: str | None) -> "Leaderboard":
    from mlpserve.cli.display.training_screen import progress

    count, fitting = len(run.search.candidates), run.search.job.recipe.fitting
    length = f"{fitting.epochs:,} epochs in batches of {fitting.batch_size:,}"
    say(f"Candidates: {count:,}, for {length}.")
    if run.resumed:
        say(f"Resuming: {run.resumed:,} were already trained.")
    began = time.monotonic()
    try:
        with progress("Searching") as advance:
            board = run.finish(ray, advance)
    except KeyboardInterrupt:
        say("Interrupted. The same command resumes the search.", stderr=True)
        raise
    if count > run.resumed:
        say(f"Trained {count - run.resumed:,} in {time.monotonic() - began:,.1f} s.")
    return board


def _print_leaders(board: "Leaderboard") -> None:
    rows = [
        (
            *(str(rank), entry.candidate.layers, f"{entry.candidate.rate:g}"),
            *(f"{entry.parameters:,}", *(figure(entry.scores.get(k)) for k in ("rmse", "mae"))),
            remark,
        )
        for rank, entry, remark in board.leaders(_LISTED)
    ]
    say("")
    print_table(("rank", "layers", "rate", "parameters", "RMSE", "MAE", ""), rows, ("RMSE", "MAE"))
    say("")
    close = sum(entry.within_noise for entry in board.entries) - 1
    say(
        f"Ranked by {board.score.upper()} on {board.rows:,} validation rows. "
        f"Others within noise of the best: {close:,}."
    )
    if diverged := sum(not entry.scores for entry in board.entries):
        say(f"Diverged, and ranked last: {diverged:,}.")
    if board.smallest is not board.best:
        say(
            f"The smallest of those has {board.smallest.parameters:,} parameters against "
            f"{board.best.parameters:,}; --publish smallest publishes it."
        )
