// The controls above the picture, and the line of status below it.

import { button, html, present } from "./dom.js";
import { counted } from "./words.js";

export class Bars {
  constructor(view) {
    this.view = view;
    this.colours = html("select", {
      "aria-label": "Colour by",
      title: "Colour by",
      onchange: () => view.host.colourBy(this.colours.value),
    });
    this.sides = ["before", "after"].map((name, side) =>
      button(name, `Show the model ${name}`, () => view.host.showSide(side)),
    );
    this.sizes = button("Shapes", "Show shape arithmetic", () => view.showSizes(!view.showsSizes));
    this.pair = html("span", { class: "ge-joined" }, this.sides);
    this.top = html(
      "div",
      { class: "ge-toolbar" },
      view.search.element,
      this.pair,
      this.colours,
      this.sizes,
      button("Fold", "Close every block", () => view.foldAll()),
      button("?", "About the model, and the keys", () => view.describe(view.model.root)),
    );
    this.zoom = html(
      "span",
      { class: "ge-joined ge-zoom" },
      button("−", "Zoom out", () => view.camera.zoom(0.8)),
      button("Fit", "Show everything", () => view.camera.fit(view.scene.root)),
      button("+", "Zoom in", () => view.camera.zoom(1.25)),
    );
    this.bottom = html("div", { class: "ge-status", role: "status" });
  }

  update(message) {
    const { view } = this;
    const { model, data } = view;
    this.colours.replaceChildren(
      ...view.choices.map(([value, text]) => html("option", { value }, text)),
    );
    this.colours.value = view.colourName;
    this.pair.hidden = data.sides.length < 2;
    this.sides.forEach((each, side) => each.setAttribute("aria-pressed", side === view.side));
    this.sizes.setAttribute("aria-pressed", view.showsSizes);
    this.sizes.hidden = !model.leaves.some((leaf) => leaf.hidden === "sizes");
    const stops = view.stops().length;
    const stepping = html(
      "span",
      { class: "ge-joined" },
      button("‹", "Previous change or fault", () => view.step(-1)),
      button("›", "Next change or fault", () => view.step(1)),
    );
    const legend = view.colours.legend();
    const parts = [
      html("b", {}, model.title),
      !legend.length && !model.changes && html("span", {}, model.summary),
      model.changes && html("span", { class: "ge-changes" }, model.changes),
      legend,
      stops && stepping,
      html(
        "span",
        { class: "ge-message" },
        message || (view.selected.size && `${counted(view.selected.size, "node")} selected`),
      ),
    ];
    this.bottom.replaceChildren(...present(parts));
  }
}
