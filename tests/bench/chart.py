"""Draws the jobs in which libckpt has a peer, as an SVG of horizontal bars."""

from collections.abc import Collection, Iterator
from html import escape

from results import Results, best

WIN, LOSS, PEER, REFERENCE = "#0969da", "#d9600b", "#8c959f", "#d0d7de"
LEGEND = {
    WIN: "libckpt, ahead of every peer",
    LOSS: "libckpt, behind a peer",
    PEER: "peer",
    REFERENCE: "for reference",
}
MARGIN, ROW, NAMES, BAR, COLUMN = 16, 16, 200, 170, 440  # In pixels.


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style}>{escape(words, quote=False)}</text>'


def _bar(x: float, baseline: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{baseline - 10}" width="{width:.1f}" height="12" fill="{colour}"/>'


def _is_ours(name: str) -> bool:
    return name.startswith("libckpt")


def _panel(job: str, times: dict[str, float], peers: list[str], x: int, y: int) -> Iterator[str]:
    title = job.replace("many:", "100,000 tensors:")
    yield _text(x, y, title[0].upper() + title[1:], ' font-size="13" font-weight="bold"')
    for name, seconds in sorted(times.items(), key=lambda item: item[1]):
        y += ROW
        colour, style = PEER if name in peers else REFERENCE, ""
        if _is_ours(name):
            colour = WIN if all(seconds < times[peer] for peer in peers) else LOSS
            style = ' font-weight="bold"'
        width = max(1, BAR * seconds / max(times.values()))
        label = name.replace("torch.distributed.checkpoint", "DCP")
        yield _text(x + NAMES - 6, y, label, ' text-anchor="end"' + style)
        yield _bar(x + NAMES, y, width, colour)
        yield _text(round(x + NAMES + width + 5), y, f"{seconds:.3f}", style)


def draw(results: Results, references: Collection[str], hardware: str) -> str:
    """`references` are drawn, but are not peers to win or lose against."""
    panels = []
    for job, by_contestant in results.items():
        times = {name: best(costs) for name, costs in by_contestant.items()}
        peers = [name for name in times if not _is_ours(name) and name not in references]
        if peers and any(map(_is_ours, times)):
            panels.append((job, times, peers))

    note = f"Best time in seconds: shorter is better. Each job has its own scale. {hardware}."
    shapes, x, y = [_text(MARGIN, MARGIN + 10, note)], MARGIN, MARGIN + 30
    for colour, meaning in LEGEND.items():
        shapes += [_bar(x, y, 12, colour), _text(x + 17, y, meaning)]
        x += 45 + 6 * len(meaning)

    # Panels go down the left column until it holds half of the rows.
    bottoms, rows_left = [y, y], sum(len(times) + 2 for _, times, _ in panels) / 2
    for job, times, peers in panels:
        rows = len(times) + 2
        column = int(rows_left < rows / 2)
        shapes += _panel(job, times, peers, MARGIN + column * COLUMN, bottoms[column] + 2 * ROW)
        bottoms[column] += rows * ROW
        rows_left -= rows

    size = f'width="{MARGIN + 2 * COLUMN}" height="{max(bottoms) + MARGIN}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
        f'viewBox="0 0 {MARGIN + 2 * COLUMN} {max(bottoms) + MARGIN}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="11" fill="#1f2328">',
        "<title>libckpt beside its peers</title>",
        # Its own background keeps it readable on a dark page.
        f'<rect {size} rx="8" fill="#fff"/>',
        *shapes,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
