"""An explorer in a browser, as a user sees and handles it."""

import re
from itertools import combinations

from playwright.sync_api import expect

expect.set_options(timeout=60_000)

_GEOMETRY = """canvas => {
    const rect = (element) => {
        const {left, top, right, bottom} = element.getBoundingClientRect();
        return [left, top, right, bottom];
    };
    const boxes = [...canvas.querySelectorAll(".ge-box")].map((box) => ({
        name: box.ariaLabel,
        rect: rect(box.querySelector(".ge-face")),
        texts: [...box.querySelectorAll(":scope > text")].map(rect),
    }));
    return {canvas: rect(canvas), boxes};
}"""


def _holds(outer, inner):
    return all(outer[i] <= inner[i] + 1 and inner[i + 2] <= outer[i + 2] + 1 for i in (0, 1))


class Screen:
    def __init__(self, page, root):
        self.page, self.root = page, root
        self.canvas, self.details = root.locator(".ge-canvas"), root.locator(".ge-details")
        self.status = root.get_by_role("status")
        self.selected = self.canvas.locator("[aria-selected=true]")

    def box(self, pattern):
        return self.root.get_by_role("treeitem", name=re.compile(pattern.replace("/", r"\/"))).first

    def names(self, selector="[role=treeitem]"):
        return self.canvas.locator(selector).evaluate_all("all => all.map(box => box.ariaLabel)")

    def spot(self, pattern):
        box = self.box(pattern).locator(".ge-face, .ge-grip").bounding_box()
        canvas = self.canvas.bounding_box()
        return box["x"] + box["width"] / 2 - canvas["x"], box["y"] - canvas["y"]

    def click(self, pattern, **options):
        """With the mouse, so the box must be in sight."""
        self.box(pattern).locator(".ge-face, .ge-grip").click(**options)

    def search(self, text):
        field = self.root.get_by_role("searchbox")
        field.fill(text)
        field.press("Enter")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def in_sight(self):
        found = self.canvas.evaluate(_GEOMETRY)
        return [box["name"] for box in found["boxes"] if _holds(found["canvas"], box["rect"])]

    def assert_tidy(self):
        """No two boxes overlap, and no text leaves its box."""
        boxes = self.canvas.evaluate(_GEOMETRY)["boxes"]
        assert boxes
        for box in boxes:
            assert all(_holds(box["rect"], text) for text in box["texts"]), box["name"]
        for first, second in combinations(boxes, 2):
            a, b = first["rect"], second["rect"]
            is_apart = a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
            assert is_apart, (first["name"], second["name"])
