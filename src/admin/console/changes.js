import { get } from "./api.js";
import { empty, h, heading, live, table, time } from "./dom.js";

const PAGE = 200;

/** Every value that is set, under its innermost name. @param {unknown} value @param {string} name @returns {string[]} */
function settings(value, name) {
  if (value === null || name === "mayReplace") return [];
  if (typeof value !== "object") return [`${name}: ${value}`];
  return [...(name === "current" ? ["was"] : name === "update" ? ["now"] : []), ...Object.entries(value).flatMap(([key, inner]) => settings(inner, key))];
}

export function changesPage() {
  return [heading("Changes"), live(async () => {
    /** @type {{id: number, changedAt: number, author: string, address: string, request: string, detail: string}[]} */
    const changes = await get(`/api/v1/changes${location.search}`);
    if (changes.length === 0) return empty("Nothing has been changed", h("p", "soft", "Every edit through the console or the API is recorded here."));
    return h("section", "card", table(changes, [
      ["When", (change) => time(change.changedAt)],
      ["Who", (change) => [change.author, h("small", {}, change.address)], "tight"],
      ["What", (change) => [change.request, h("small", {}, settings(JSON.parse(change.detail), "").join(" · "))], "wide wrap"],
    ]), changes.length === PAGE && h("div", "end", h("a", { href: `?before=${changes[PAGE - 1].id}` }, "Older →")));
  }).element];
}
