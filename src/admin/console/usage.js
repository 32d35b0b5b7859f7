import { activity, plots, total } from "./activity.js";
import { get, withParameters } from "./api.js";
import { clip, compact, count, duration, empty, h, heading, live, size, table, tiles } from "./dom.js";
import { search } from "./forms.js";
import { svg } from "./plot.js";

/** @typedef {import("./api.js").Usage} Usage */

const [HOUR, DAY, ROWS, EXAMPLES] = [3600e3, 86400e3, 100, 25];
const SPANS = [["1", "Last day"], ["7", "Last week"], ["30", "Last 30 days"], ["90", "Last 90 days"], ["360", "Last year"]];
const KEYS = ["user", "source", "group", "backend", "tag", "table", "fingerprint", "error", "rule", "day"];
/** @type {[sort: string, title: string, figure: "queries" | "failed" | "cpuMillis" | "processedRows" | "processedBytes" | "waitedMillis", show: (value: number) => string][]} */
const FIGURES = [["queries", "Queries", "queries", count], ["failed", "Failed", "failed", count], ["cpu", "CPU time", "cpuMillis", duration],
  ["rows", "Rows read", "processedRows", compact], ["bytes", "Bytes read", "processedBytes", size], ["waited", "Waited", "waitedMillis", duration]];

/** @param {import("./api.js").Session} session */
export function usagePage({ role, seeSql }) {
  const asked = Object.fromEntries(new URLSearchParams(location.search));
  const keys = KEYS.filter((key) => (seeSql || key !== "table") && (role !== "user" || key !== "user"));
  const by = keys.includes(asked.by) ? asked.by : keys[0];
  const [days] = SPANS.find(([value]) => value === asked.days) ?? SPANS[1];
  const [sort, , ranked] = FIGURES.find(([name]) => name === asked.sort) ?? FIGURES[by === "error" ? 0 : 2];
  /** A statement for each fingerprint. @type {Map<string | null, string | undefined>} */
  const examples = new Map();

  /** Sums are kept by the hour, and old ones by the day, so this span has the same queries in a search. */
  function span() {
    const unit = Number(days) > 30 ? DAY : HOUR;
    const to = Math.ceil(Date.now() / unit) * unit;
    return { to, from: to - Number(days) * DAY };
  }

  /** @param {Usage[]} rows */
  async function findExamples(rows) {
    for (const { key: fingerprint } of rows.slice(0, EXAMPLES).filter(({ key }) => key && !examples.has(key))) {
      examples.set(fingerprint, (await get(withParameters("/api/v1/queries", { fingerprint, limit: 1 }))).queries[0]?.sql);
    }
  }

  /** @param {Usage[]} rows @param {number} from */
  function ranking(rows, from) {
    const most = Math.max(1, ...rows.map((row) => row[ranked]));
    /** @param {Usage} row @param {Node | string} content @param {string} [outcome] */
    function link({ key }, content, outcome) {
      if (key === null) return content;
      const start = by === "day" ? Math.max(from, Date.parse(key)) : from;
      const filter = by === "day" ? { to: new Date(Date.parse(key) + DAY).toISOString() } : { [by]: key };
      return h("a", { href: withParameters("/queries", { ...filter, outcome, from: new Date(start).toISOString() }) }, content);
    }
    const name = (/** @type {Usage} */ { key }) => (examples.get(key) ? h("code", {}, clip(examples.get(key)?.slice(0, 300) ?? key)) : clip(key ?? "(none)"));
    const share = (/** @type {Usage} */ row) => svg("svg", { class: "share", "aria-hidden": "true" }, svg("rect", { width: `${(100 * row[ranked]) / most}%`, height: 4, rx: 2 }));
    /** @param {(typeof FIGURES)[0]} figure @returns {[import("./dom.js").Content, (row: Usage) => import("./dom.js").Content, string]} */
    const column = ([order, title, figure, show]) => [
      h("a", { href: withParameters("", { by, days, sort: order }), "aria-current": order === sort && "true" }, title),
      (row) => (row[figure] ? link(row, show(row[figure]), order === "failed" ? "failed" : undefined) : h("span", "soft", "–")), "number plain"];
    return table(rows, [
      [by === "day" ? "Day (UTC)" : by[0].toUpperCase() + by.slice(1), (row) => [link(row, name(row)), share(row)], "wide"],
      ...FIGURES.map(column),
      ["p50", (row) => link(row, duration(row.p50Millis), "finished"), "number plain"],
      ["p99", (row) => link(row, duration(row.p99Millis), "finished"), "number plain"],
    ]);
  }

  const page = live(async () => {
    const { from, to } = span();
    /** @type {[import("./activity.js").Stretch[], Usage[]]} */
    const [stretches, rows] = await Promise.all([activity((to - from) / 60e3, to), get(withParameters("/api/v1/usage", { by, from, sort, limit: by === "day" ? null : ROWS }))]);
    if (total(stretches, "queries") === 0) return empty("No query has ended in this span", h("p", "soft", "A query is counted a moment after it ends."));
    if (by === "fingerprint" && seeSql) await findExamples(rows);
    const { queries, failed, cpu, latency } = plots(stretches);
    const tabs = keys.map((key) => h("a", { href: withParameters("", { by: key, days, sort: asked.sort }), "aria-current": key === by && "true" }, key));
    return [
      tiles([["Queries", compact(total(stretches, "queries"))], ["Failed", `${((100 * total(stretches, "failed")) / total(stretches, "queries")).toFixed(1)}%`],
        ["CPU time", duration(total(stretches, "cpuMillis"))], ["Bytes read", size(total(stretches, "processedBytes"))], ["Waited in Segue", duration(total(stretches, "waitedMillis"))]]),
      h("div", "plots", queries, cpu, failed, latency),
      h("section", "card",
        h("div", "bar", h("div", "tabs", tabs), h("div", "end", h("a", { href: withParameters("/api/v1/usage", { by, from, sort, format: "csv" }) }, "Download CSV"))),
        rows.length > 0 ? ranking(by === "day" ? rows.toReversed() : rows, from) : h("p", "soft", "No query has failed in this span."),
        rows.length === ROWS && by !== "day" && h("small", {}, `These are the first ${ROWS}. The CSV has them all.`)),
    ];
  }, 30);
  /** @type {HTMLSelectElement} */
  const chooser = h("select", { "aria-label": "Time span", change: () => search({ by, sort: asked.sort, days: chooser.value }) },
    SPANS.map(([value, text]) => h("option", { value, selected: value === days }, text)));
  return [heading("Usage", chooser), page.element];
}
