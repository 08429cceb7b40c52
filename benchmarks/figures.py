"""A measured figure beside the other tools' and its target, and the Markdown table of them."""

from dataclasses import dataclass, field


@dataclass
class Figure:
    """The target is a `share` of the best other's, `at_most` or `at_least`. Lower is better but for the last."""

    row: str
    ours: float
    unit: str
    others: dict[str, float] = field(default_factory=dict)
    share: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    def cells(self):
        pick = min if self.at_least is None else max
        best, theirs = pick(self.others.items(), key=lambda item: item[1], default=(None, 0))
        other = f"{best} {self.amount(theirs)}" if best else ""
        ratio = f"{self.ours / theirs:.2f}" if theirs > 0 else ""
        return self.row, self.amount(self.ours), other, ratio, *self.verdict(theirs)

    def verdict(self, theirs):
        if self.share is not None:
            target, met = f"≤ {self.share} of the best other", self.ours <= self.share * theirs
        elif self.at_most is not None:
            target, met = f"≤ {self.amount(self.at_most)}", self.ours <= self.at_most
        elif self.at_least is not None:
            target, met = f"≥ {self.amount(self.at_least)}", self.ours >= self.at_least
        else:
            return "", ""
        return target, "met" if met else "**missed**"

    def amount(self, number):
        return f"{number:,.0f} {self.unit}" if abs(number) >= 100 else f"{number:.3g} {self.unit}"


def against(row, costs, unit, **target):
    """The figure for everycall's cost among those of all tools."""
    others = {tool: cost for tool, cost in costs.items() if tool != "everycall"}
    return Figure(row, costs["everycall"], unit, others, **target)


def announced(figures):
    """Print each figure as it comes, with every other tool's."""
    for figure in figures:
        amounts = {"everycall": figure.ours} | figure.others
        print(f"{figure.row}:", ", ".join(f"{tool} {figure.amount(n)}" for tool, n in amounts.items()), flush=True)
        yield figure


def print_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def print_figures(figures, more_rows=()):
    header = "Row", "everycall", "Best other", "Ratio", "Target", "Result"
    print_table(header, [*(figure.cells() for figure in figures), *more_rows])
