// The explorer in a notebook, as anywidget loads it.

import { View } from "./view.js";

function render({ model, el }) {
  const waiting = new Map();
  const set = (name, value) => (model.set(name, value), model.save_changes());
  const view = new View(el, {
    spread(side, tensor) {
      const ticket = Math.random().toString(36);
      model.send({ ask: "spread", side, tensor, ticket });
      return new Promise((resolve) => waiting.set(ticket, resolve));
    },
    colourBy(name) {
      view.say("Working out the colours…");
      model.send({ ask: "colours", name });
    },
    showSide: (side) => set("_side", side),
    selected: (keys) => set("_selected", keys),
  });

  let [text, data] = [];
  const show = () => {
    if (text !== model.get("_data")) data = JSON.parse((text = model.get("_data")));
    const { complaint, ...colours } = JSON.parse(model.get("_colours"));
    view.show({ data, side: model.get("_side"), ...colours }, view.model && model.get("_selected"));
    view.say(complaint);
  };
  // The kernel describes an edited model only if a view is there to ask.
  const catchUp = () => model.get("_is_outdated") && model.send({ ask: "update" });
  const highlight = () => view.highlight(model.get("_selected"));

  for (const name of ["_data", "_colours", "_side"]) model.on(`change:${name}`, show);
  model.on("change:_selected", highlight);
  model.on("change:_is_outdated", catchUp);
  model.on("msg:custom", ({ ticket, answer, complaint }) => {
    if (complaint) view.say(complaint);
    waiting.get(ticket)?.(answer);
    waiting.delete(ticket);
  });
  show();
  highlight();
  catchUp();
  return () => view.resizing.disconnect();
}

export default { render };
