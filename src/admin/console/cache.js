import { activity, total } from "./activity.js";
import { get, post } from "./api.js";
import { button, compact, count, duration, h, heading, live, messageOf, size, table, tiles, time } from "./dom.js";
import { ask } from "./forms.js";

/** @typedef {{group: string, maxAgeMillis: number, queries: number, cpuMillis: number, hits: number, savedCpuMillis: number}} Saving */

const percent = (/** @type {number} */ part, /** @type {number} */ whole) => `${((100 * part) / Math.max(1, whole)).toFixed(0)}%`;

function estimateCard() {
  const result = h("div", {}, h("p", "soft", "Segue can work out from the last day's history what each max_age would have saved."));
  async function estimate() {
    result.replaceChildren(h("p", "soft", "Reading history…"));
    /** @param {{from: number, savings: Saving[]}} answer */
    const show = ({ from, savings }) => [table(savings, [
      ["Group", (it) => it.group, "wide"],
      ["max_age", (it) => duration(it.maxAgeMillis), "number"],
      ["Queries", (it) => count(it.queries), "number"],
      ["Hit rate", (it) => percent(it.hits, it.queries), "number"],
      ["CPU saved", (it) => `${duration(it.savedCpuMillis)} (${percent(it.savedCpuMillis, it.cpuMillis)})`, "number"],
    ]), h("small", {}, "From history since ", time(from))];
    result.replaceChildren(...await get("/api/v1/cache/estimate").then(show, (error) => [h("p", "problem", messageOf(error))]));
  }
  return h("section", "card", h("div", "bar", h("h2", {}, "What a cache would save"), h("div", "end", button("Estimate", "", estimate))), result);
}

/** @param {import("./api.js").Session} session */
export function cachePage({ mayEdit }) {
  const page = live(async () => {
    const [cache, day] = await Promise.all([get("/api/v1/cache"), activity(1440).catch(() => [])]);
    if (cache.groups.length === 0) return h("p", "notice", "No group has a cache. To turn one on, set cache.max_age and cache.catalogs in its settings on the Fleet page.");
    return [
      !cache.isServing && h("p", "problem", "This instance serves no hits, since it cannot hear of every other instance's writes."),
      tiles([["Hits in 24 hours", compact(total(day, "cached"))], ["Hit rate", percent(total(day, "cached"), total(day, "queries"))],
        ["CPU saved", duration(total(day, "savedCpuMillis"))], ["Results here", count(cache.results)], ["Memory here", size(cache.bytes)]]),
      h("p", "soft", `Groups with a cache: ${cache.groups.join(", ")}. Each instance has its own, of up to ${size(cache.budgetBytes)}.`),
    ];
  }, 3);
  const fields = [{ name: "table", label: "Table", hint: "such as hive.web.clicks; empty for everything" }];
  const clear = () => ask({ title: "Clear the cache", action: "Clear", fields }, (values) => post("/api/v1/cache/clear", values).then(page.refresh));
  return [heading("Cache", mayEdit && button("Clear", "", clear)), page.element, estimateCard()];
}
