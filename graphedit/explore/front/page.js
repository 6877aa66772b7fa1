// The explorer in a saved page, which holds all that a kernel would be asked for.

import { button } from "./dom.js";
import { View } from "./view.js";

const saved = JSON.parse(document.querySelector("script[type='application/json']").textContent);
const shown = { data: saved.data, side: saved.side, choices: saved.choices };
const pageView = new View(document.body, {
  ownsWheel: true,
  spread: async (side, tensor) => saved.spreads[side][tensor],
  colourBy: (name) =>
    pageView.show(Object.assign(shown, { colourName: name, colourData: saved.colours[name] })),
  showSide: (side) => pageView.show(Object.assign(shown, { side })),
  selected() {},
});
pageView.host.colourBy(saved.colourName);
pageView.highlight(saved.selected);
pageView.focus();

let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
pageView.bars.top.append(
  button("◐", "Switch between light and dark", () => {
    isDark = !isDark;
    document.body.style.colorScheme = isDark ? "dark" : "light";
  }),
);
