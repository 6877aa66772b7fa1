// The user's place in a model, and finding it again once the model has changed.

import { around } from "./model.js";

// An edit may put a new node in an old one's place. It is then known by its name, or its output's.
function aliases(item, model) {
  if (item.type !== "node") return [item.key];
  const made = item.outputs
    .filter((id) => id != null)
    .map((id) => `tensor ${model.tensors[id].name}`);
  return [item.key, ...(item.name ? [`node ${item.name}`] : []), ...made];
}

export class Place {
  constructor(view) {
    const { scene, model, camera } = view;
    const [width, height] = camera.size;
    const sights = scene.tiles.map((box) => {
      const spot = camera.spotOf(box);
      const distance = Math.hypot(spot[0] - width / 2, spot[1] - height / 2);
      const isWatched = box.item.key === view.cursor && distance < Math.max(width, height) / 2;
      return { names: aliases(box.item, model), spot, distance: isWatched ? 0 : distance, box };
    });
    this.sights = sights.sort((a, b) => a.distance - b.distance);
  }

  // Opens the groups of `model` that would hide what was in sight.
  reopen(model, open) {
    const byName = new Map();
    for (const item of model.items.values()) {
      for (const name of aliases(item, model)) if (!byName.has(name)) byName.set(name, item);
    }
    for (const sight of this.sights) {
      sight.item = sight.names.map((name) => byName.get(name)).find(Boolean);
      for (const group of sight.item ? around(sight.item) : []) open.add(group.key);
    }
  }

  // Puts the most central box that is still there back on its spot. Gives whether there is one.
  restore(scene, camera) {
    const sight = this.sights.find(({ item }) => item && scene.boxOf(item));
    if (sight) camera.pin(scene.boxOf(sight.item), sight.spot);
    return Boolean(sight);
  }
}
