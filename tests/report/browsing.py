"""Reads a report as its reader does: by what the browser shows."""

from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1, H100, CPU = FIXTURES / "format-1", FIXTURES / "report/h100", FIXTURES / "report/cpu"

_LINES = """(table) => {
  const texts = (node, selector) => [...node.querySelectorAll(selector)].map((each) => each.textContent.trim());
  const titles = texts(table, ".tabulator-col-title");
  return [...table.querySelectorAll(".tabulator-row")].map((row) =>
    Object.fromEntries(texts(row, ".cell").map((text, index) => [titles[index], text])));
}"""  # noqa: E501
_PLOT = """(figure) => {
  const {data, layout} = figure.querySelector(".plot");
  const texts = (selector) => [...figure.querySelectorAll(selector)].map((each) => each.textContent);
  return {title: texts("figcaption")[0], legend: texts(".legend > span"), data, layout};
}"""  # noqa: E501


def steady(seconds, count=20):
    return {"samples_s": [seconds * (1 + step / 10_000) for step in range(count)]}


def drawn(part):
    """Scrolls to all that is still to be drawn in this part of the page."""
    for waiting in part.locator(".waiting").element_handles():
        waiting.evaluate("(node) => node.scrollIntoView({block: 'center'})")
        part.page.wait_for_function("(node) => !node.matches('.waiting')", arg=waiting)
    return part


def unfold(part, title):
    fold = part.locator("details", has=part.page.locator("summary", has_text=title)).first
    fold.locator("summary").first.click()
    fold.locator("summary + *").first.wait_for()
    return fold


def press(part, name):
    part.get_by_role("button", name=name, exact=True).first.click()


def plots(part):
    return [figure.evaluate(_PLOT) for figure in drawn(part).locator("figure:has(.plot)").all()]


class Table:
    def __init__(self, part, name):
        self.node = drawn(part.locator(f".table[aria-label='{name}']").first)

    @property
    def lines(self):
        """Those that are drawn, each by its columns' titles."""
        return self.node.evaluate(_LINES)

    def column(self, title):
        return [line[title] for line in self.lines]

    def sort(self, title):
        self.node.locator(".tabulator-col-title").get_by_text(title, exact=True).click()

    def filter(self, title, query, leaves):
        """`leaves` is how the count of lines must then start."""
        field = self.node.get_by_label(f"Filter by {title}", exact=True)
        field.fill(query)
        field.press("End")
        self.node.locator(f"[role=status]:text-matches('^{leaves} ')").wait_for()

    def open(self, line):
        self.node.locator(".tabulator-row").nth(line).locator(".cell").first.click()
        return self.node.page.locator("dialog[open]")
