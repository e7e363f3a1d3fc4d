"""Draw the JSON of `benchmarks.compare` as an SVG bar chart, one panel a workload."""

import argparse
import json
from html import escape
from pathlib import Path

from benchmarks.report import Results, failure, headline, median, present, show, values
from benchmarks.systems import SYSTEMS

WIDTH, LEFT, BAR, ROW = 680, 170, 400, 20
OURS, THEIRS, INK = "#c2410c", "#a8b3c2", "#1f2937"


def chart(results: Results, machine: str) -> str:
    systems, workloads = present(results)
    shapes: list[str] = []
    y = 8

    def label(x: float, text: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y + 14}" {style}>{escape(text)}</text>')

    for workload in workloads:
        figure = headline(workload)
        meaning = "time, shorter is better" if figure == "seconds" else "throughput, longer is better"
        label(12, f"{workload}: {meaning}", 'font-weight="bold"')
        y += ROW + 2
        medians = {system: median(results, system, workload, figure) for system in systems}
        taken = {system: values(results, system, workload, figure) for system in systems if medians[system]}
        scale = BAR / max(map(max, taken.values()), default=1)
        for system, value in medians.items():
            label(LEFT - 8, system, 'text-anchor="end"')
            if value is None:
                label(LEFT, failure(results, system, workload), 'font-style="italic"')
            else:
                low, high = (LEFT + pick(taken[system]) * scale for pick in (min, max))
                colour = OURS if SYSTEMS[system].module == "rowan" else THEIRS
                shapes.append(f'<rect x="{LEFT}" y="{y + 3}" width="{value * scale:.1f}" height="14" fill="{colour}"/>')
                shapes.append(f'<path d="M{low:.1f} {y + 10}H{high:.1f}" stroke="{INK}"/>')
                label(high + 6, show(value, figure))
            y += ROW
        y += ROW // 2
    label(12, f"Bars are medians; lines span the passes. {machine}.", 'font-size="11"')
    size = f'width="{WIDTH}" height="{y + ROW + 6}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{INK}">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path, nargs="?", help="default: beside the JSON")
    args = parser.parse_args()
    data = json.loads(args.json.read_text())
    (args.svg or args.json.with_suffix(".svg")).write_text(chart(data["results"], data["machine"]), encoding="utf-8")


if __name__ == "__main__":
    main()
