"""The results as a Markdown table and an SVG chart."""

import math
from pathlib import Path
from typing import Any

import jinja2

from .cells import CELLS, EMPTY, PEERS, spoken
from .comparing import DISTURBED, GENERATOR_LIMIT, Comparison, medians
from .generators import STREAM_MESSAGES

NAMES = {
    "triton": "Triton",
    "mosec": "mosec",
    "mlserver": "MLServer",
    "litserve": "LitServe",
    "fastapi": "FastAPI",
    EMPTY: "empty grpcio handler",
    "mlpserve-unbatched": "batching off",
}
_FORMATS = {
    "rate": "{:,.0f}/s",
    "p50_ms": "{:.3f} ms",
    "launch_seconds": "{:.2f} s",
    "memory_mb": "{:.0f} MB",
}
_MARKS = {
    "†": f"† The load generator used over {GENERATOR_LIMIT:.0%} of its core, so the server may be "
    "faster than this.",
    "‡": f"‡ Other programs took over {DISTURBED:.0%} of the server's core; measure it again.",
}
_HEADINGS = (
    "Load",
    "mlpserve",
    "Against",
    "Ratio (range)",
    "p50 / p99, ms",
    "Its p50 / p99",
    "Mean batch",
    "Goal",
)


def table(rows: list[Comparison], results: dict[str, Any]) -> str:
    lines = [_HEADINGS, ("---",) * len(_HEADINGS), *map(_line, rows)]
    notes = [
        "The first line of each load is against the fastest peer in it. A ratio is the median of "
        "the interleaved repeats, with their range; above 1 it favours mlpserve.",
        "Triton runs its Python backend, the only one in its wheel; its native ONNX backend would "
        "be faster. Triton and MLServer get the named loads' rows in the Open Inference Protocol.",
        f"A stream's rate counts messages, and its latency is that of {STREAM_MESSAGES} of them.",
        *_coverage(results),
    ]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    notes += [note for mark, note in _MARKS.items() if mark in body]
    return body + "\n" + "".join(f"- {note}\n" for note in notes)


def details(name: str, measured: dict[str, Any]) -> str:
    """Every server's medians in one cell, for the terminal."""
    lines = []
    for server, runs in measured["runs"].items():
        found = medians(runs)
        if "rate" in found:
            shown = f"{found['rate']:9,.0f}/s  p50 / p99 {_latency(found)} ms"
            shown += f"  generator {found['generator_cpu']:.0%}  others {found['others_cpu']:.0%}"
            shown += f"  batch {found['mean_batch']:.1f}" if "mean_batch" in found else ""
        else:
            shown = "  ".join(_figure(found, measure) for measure in found)
        lines.append(f"{name:16} {server:19} {shown}")
    return "\n".join(lines)


def chart(rows: list[Comparison]) -> str:
    rows = [row for row in rows if row.headline]
    template = jinja2.Template(
        Path(__file__).with_name("chart.svg.jinja").read_text("utf-8"),
        autoescape=True,
        trim_blocks=True,
    )
    most = math.ceil(max([2, *(row.high for row in rows)]))
    return template.render(rows=rows, most=most, names=NAMES) + "\n"


def _line(row: Comparison) -> tuple[str, ...]:
    rate = row.measure == "rate"
    return (
        row.title,
        _figure(row.ours, row.measure),
        f"{NAMES[row.rival]} {_figure(row.theirs, row.measure)}",
        f"**{row.ratio:.2f}x** ({row.low:.2f} to {row.high:.2f})",
        _latency(row.ours) if rate else "",
        _latency(row.theirs) if rate else "",
        f"{row.ours['mean_batch']:,.1f}" if rate else "",
        "" if row.met is None else f"{row.goal}: {'met' if row.met else '**missed**'}",
    )


def _figure(found: dict[str, float], measure: str) -> str:
    limited = found.get("generator_cpu", 0) > GENERATOR_LIMIT
    disturbed = found.get("others_cpu", 0) > DISTURBED
    return _FORMATS[measure].format(found[measure]) + "†" * limited + "‡" * disturbed


def _latency(found: dict[str, float]) -> str:
    return " / ".join(f"{float(f'{found[key]:.3g}'):g}" for key in ("p50_ms", "p99_ms"))


def _coverage(results: dict[str, Any]) -> list[str]:
    """Which peers were left out of loads that they could have taken."""
    cells = [(cell, results["cells"].get(cell.name)) for cell in CELLS]
    notes = []
    for peer in PEERS:
        able = [(cell, found["runs"]) for cell, found in cells if found and spoken(peer, cell)]
        able = [(cell, runs) for cell, runs in able if "rate" in next(iter(runs.values()))[0]]
        ran = [cell.name for cell, runs in able if peer in runs]
        if len(ran) < len(able):
            where = f"only in {', '.join(ran)}" if ran else "in none of these loads"
            notes.append(f"{NAMES[peer]} was measured {where}.")
    return notes
