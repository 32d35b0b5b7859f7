import { get, withParameters } from "./api.js";
import { empty, h, heading, live, table, time } from "./dom.js";
import { form, labelOf, search } from "./forms.js";

/** @typedef {{id: number, changedAt: number, author: string, address: string, request: string, detail: string, summary: string?,
 *   fields: {name: string, old: unknown, new: unknown}[]}} Change */

const PAGE = 200;

const shown = (/** @type {unknown} */ value) => (typeof value === "string" && value ? value : JSON.stringify(value));

/** @param {Change} change */
function what({ summary, fields, request, detail }) {
  if (summary === null) return [request, h("small", {}, detail)];
  const values = fields.filter(({ name }) => name !== "resourceGroupId").map((field) => h("span", {}, `${labelOf(field.name)} `,
    field.old !== null && h("del", {}, shown(field.old)), field.old !== null && field.new !== null && " → ", field.new !== null && h("ins", {}, shown(field.new))));
  return [h("b", {}, summary), h("small", "values", values)];
}

export function changesPage() {
  const { text, before } = Object.fromEntries(new URLSearchParams(location.search));
  const chooser = form([{ name: "text", label: "Find", hint: "a name, a person or a value" }], { text }, search, h("button", {}, "Search"));
  chooser.classList.add("inline");
  return [heading("Changes", chooser), live(async () => {
    /** @type {Change[]} */
    const changes = await get(withParameters("/api/v1/changes", { text, before }));
    const paging = (before || changes.length === PAGE) && h("div", "bar", before && h("a", { href: withParameters("", { text }) }, "← Newest"),
      changes.length === PAGE && h("div", "end", h("a", { href: withParameters("", { text, before: changes[PAGE - 1].id }) }, "Older →")));
    if (changes.length === 0) {
      return [empty(text || before ? "No change matches" : "Nothing has been changed", h("p", "soft", "Every edit through the console or the API is recorded here.")), paging];
    }
    return [h("section", "card", table(changes, [
      ["When", (change) => time(change.changedAt)],
      ["Who", (change) => [change.author, h("small", {}, change.address)], "tight"],
      ["What", what, "wide wrap"],
    ])), paging];
  }, 5).element];
}
