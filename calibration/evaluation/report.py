"""`eval --report`: figures, plots and the worst mistakes on one page."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from ...core import track
from ...devices.vision import as_jpeg
from ...runtime import Classifier
from ..heat_map import heat_of, painted_large
from . import plots
from .page import image, page
from .parts import Judged, PartSummary, worst_of
from .summary import Summary
from .tables import Table, part_tables_of, tables_of
from .tally import Mistake, Tally
from .trials import Trial

MATRIX_CLASSES = 40
CONFUSIONS = 25
HEAT_CELLS = 5


def render(summary: Summary, best: Trial, classifier: Classifier) -> str:
    """`classifier` runs the best gear, for the heat maps."""
    about = "The score error is the mean gap between a score and the share of right answers at that score."
    mistakes = _mistakes(best, classifier) if best.raw.confusion else ""
    return _page(summary, about, _plots(summary, best), tables_of(summary), mistakes)


def render_parts(summary: PartSummary, judged: Sequence[Judged]) -> str:
    best = summary["gears"][0]
    caption = f"How strange {best['name']} finds good parts, as known, and faulty ones."
    figures = [_figure(plots.ood_scores(best["ood"]), caption)] if best["ood"] else []
    worst = "".join(map(_wrong_verdict, worst_of(judged))) or "<p>It made none.</p>"
    mistakes = f'<h2>Worst verdicts of {escape(best["name"])}</h2><div class="grid">{worst}</div>'
    return _page(summary, "A score above 1 is a reject.", figures, part_tables_of(summary), mistakes)


def _page(
    summary: Summary | PartSummary, about: str, figures: Iterable[str], tables: Iterable[Table], mistakes: str
) -> str:
    body = f"""<p>{summary["images"]} images on the {summary["backend"]} backend. Latency leaves out decoding.
{about}</p>
<div class="grid">{"".join(figures)}</div>
{"".join(map(_table, tables))}
{mistakes}"""
    return page(summary["model"], body)


def _wrong_verdict(judged: Judged) -> str:
    part, answer, _ = judged
    picture = part.read()
    assert answer.heat
    images = "".join(
        image("jpeg", as_jpeg(each, 448, 80), "") for each in (picture, answer.heat.painted_on(picture))
    )
    what = f"Missed {part.fault}" if part.fault else "False alarm"
    return (
        f'<figure class="mistake">{images}<figcaption><b>{escape(what)}</b> at {judged.score:.2f}'
        f"<br><small>{escape(part.path.name)}</small></figcaption></figure>"
    )


def _figure(png: bytes, caption: str) -> str:
    return f"<figure>{image('png', png, caption)}<figcaption>{escape(caption)}</figcaption></figure>"


def _plots(summary: Summary, best: Trial) -> Iterator[str]:
    row = summary["gears"][0]
    name = best.gear.name
    if best.raw.confusion:
        caption = "The line joins the gears that no faster gear matches."
        yield _figure(plots.frontier(summary["gears"]), caption)
        tallies = {"raw": best.raw} | ({"adapted": best.adapted} if best.adapted else {})
        caption = f"Reliability of {name}. Honest scores lie on the diagonal."
        yield _figure(plots.reliability_plot(tallies), caption)
    if two := best.raw.second_class_scores():
        caption = f"ROC curve of {name} for '{best.raw.labels[1]}'. The area under it is {row['auroc']:.1%}."
        yield _figure(plots.roc(*two), caption)
    if "ood" in row:
        yield _figure(plots.ood_scores(row["ood"]), f"How strange {name} finds known and unknown images.")


def _mistakes(trial: Trial, classifier: Classifier) -> str:
    tally = trial.raw
    gear = escape(trial.gear.name)
    if not tally.worst:
        return f"<h2>Mistakes of {gear}</h2><p>It made none.</p>"
    wrong = [(*pair, count) for pair, count in tally.confusion.most_common() if pair[0] != pair[1]]
    rows = [
        [tally.labels[truth], tally.labels[answer], str(count)] for truth, answer, count in wrong[:CONFUSIONS]
    ]
    worst = (_mistake(each, tally.labels, classifier) for each in track(tally.worst, "Drawing heat maps"))
    confusions = Table(f"Commonest confusions of {trial.gear.name}", ["class", "taken for", "times"], rows)
    return f"""{_table(confusions, "wraps")}
{_matrix(tally)}
<h2>Worst mistakes of {gear}</h2>
<p>The wrong answers that it was surest of. The coloured parts are what each rests on.</p>
<div class="grid">{"".join(worst)}</div>"""


def _matrix(tally: Tally) -> str:
    totals = tally.totals()
    columns = sorted({index for pair in tally.confusion for index in pair})
    if len(columns) > MATRIX_CLASSES:
        return ""

    def cell(truth: int, answer: int) -> str:
        if not (count := tally.confusion[truth, answer]):
            return "<td></td>"
        colour = "31 111 235" if truth == answer else "220 60 50"
        opacity = 0.12 + 0.55 * count / totals[truth]
        return f'<td style="background: rgb({colour} / {opacity:.2f})">{count}</td>'

    header = _row("th", ["", *(tally.labels[index] for index in columns)])
    rows = (
        f"<tr><th>{escape(tally.labels[truth])}</th>{''.join(cell(truth, answer) for answer in columns)}</tr>"
        for truth in totals
    )
    return (
        "<h2>Confusion matrix</h2><p>Rows are true classes, and columns are answers.</p>"
        '<div class="scroll" tabindex="0">'
        f'<table class="matrix"><thead>{header}</thead>{"".join(rows)}</table></div>'
    )


def _mistake(mistake: Mistake, labels: list[str], classifier: Classifier) -> str:
    picture = mistake.picture
    answer = labels[mistake.answer]
    heated = painted_large(picture, heat_of(classifier, picture, classifier(picture).label, HEAT_CELLS))
    images = "".join(image("jpeg", as_jpeg(each, 240, 75), "") for each in (picture, heated))
    return (
        f'<figure class="mistake">{images}'
        f"<figcaption><b>{escape(answer)}</b> {mistake.score:.0%}, not {escape(labels[mistake.truth])}"
        f"<br><small>{escape(mistake.name)}</small></figcaption></figure>"
    )


def _table(table: Table, kind: str = "") -> str:
    rows = _row("th", table.headers) + "".join(_row("td", row) for row in table.rows)
    return (
        f'<h2>{escape(table.title)}</h2><div class="scroll {kind}" tabindex="0"><table>{rows}</table></div>'
    )


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
