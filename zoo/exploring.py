"""The explorer's table: how long a model takes to open, in the kernel and in Chromium."""

import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

from benchmarks.measure import medians, once
from zoo.markdown import row, start

RUNS = 3
MOST_SECONDS_TO_OPEN, MOST_SECONDS_FOR_A_BLOCK, MOST_MEGABYTES = 3, 0.5, 10
_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_OPEN_LARGEST = """() => {
    const size = (box) => Number(box.lastChild.textContent.match(/^([\\d,]+) node/)?.[1].replaceAll(",", "") ?? 0);
    const closed = [...document.querySelectorAll("[aria-expanded=false]")];
    const [largest] = closed.sort((a, b) => size(b) - size(a));
    return largest?.dispatchEvent(new MouseEvent("click", { bubbles: true }));
}"""  # noqa: E501


def _in_browser(browser, file):
    """The boxes at first, and CPU seconds: to show those, and the most to open a block."""
    page = browser.new_page(viewport={"width": 1000, "height": 620})
    # The clock belongs to a process, which a page keeps from one file to the next.
    page.goto(file.parent.as_uri())
    clock = page.context.new_cdp_session(page)
    clock.send("Performance.enable", {"timeDomain": "threadTicks"})

    def seconds():
        page.evaluate(_PAINTED)
        metrics = clock.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    before = seconds()
    page.goto(file.as_uri())
    times, boxes = [seconds()], page.locator(".ge-box").count()
    while len(times) <= 5 and page.evaluate(_OPEN_LARGEST):
        times.append(seconds())
    page.close()
    return boxes, times[0] - before, max((b - a for a, b in pairwise(times)), default=0)


def exploring(paths):
    from playwright.sync_api import sync_playwright

    times = ["Load and explore", "First picture", "Open a block", "Follow an edit", "Save"]
    start("Exploring", ["Model", "Boxes at first", *times, "Page, MB"])
    faults = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, path in paths.items():
            file = Path(folder, f"{name}.html")
            found = medians([once("zoo.probes", "exploring", path, file) for _ in range(RUNS)])
            opening, saving, following = (figures["cpu"] for figures in found.values())
            boxes, drawing, block = _in_browser(browser, file)
            megabytes = file.stat().st_size / 1e6
            shown = (f"{1000 * s:,.0f}" for s in (opening, drawing, block, following, saving))
            row([name, str(boxes), *shown, f"{megabytes:.1f}"])
            faults += [f"{name}: it opens slowly"] * (opening + drawing > MOST_SECONDS_TO_OPEN)
            faults += [f"{name}: a block opens slowly"] * (block > MOST_SECONDS_FOR_A_BLOCK)
            faults += [f"{name}: its page is large"] * (megabytes > MOST_MEGABYTES)
    return faults
