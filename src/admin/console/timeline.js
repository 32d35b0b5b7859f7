// Where a query's time went.

import { card, duration, h } from "./dom.js";
import { svg } from "./plot.js";

/** @typedef {{name: string, about?: string?, tone: string, from: number, to: number}} Phase */

/** @param {import("./api.js").Query} query @param {number} end @returns {Phase[]} */
function phases(query, end) {
  const { created, waitedFor, queuedMillis, runningMillis } = query;
  if (!query.reachedCluster) return [{ name: "Waiting in Segue", about: waitedFor, tone: "warn", from: created, to: end }];
  const runs = query.attempts.length > 0 ? query.attempts : [{ began: created, backend: query.backend, failure: null, waitedMillis: 0 }];
  return runs.flatMap(({ began, backend, failure, waitedMillis }, index) => {
    const next = runs[index + 1];
    const to = next ? next.began - (next.waitedMillis ?? 0) : end;
    const wait = { name: "Waiting in Segue", about: next ? null : waitedFor, tone: "warn", from: began - (waitedMillis ?? 0), to: began };
    if (next) return [wait, { name: `Run on ${backend}`, about: failure, tone: "bad", from: began, to }];
    const started = Math.min(to, began + (queuedMillis ?? 0));
    const stopped = query.ended && runningMillis !== null ? Math.min(to, started + runningMillis) : to;
    return [wait, { name: `Queued on ${backend}`, tone: "warn", from: began, to: started },
      { name: `Running on ${backend}`, tone: query.outcome === "failed" ? "bad" : "accent", from: started, to: stopped },
      { name: "With the client", about: "before its first poll, and after the cluster had finished", tone: "soft", from: stopped, to }];
  });
}

/** @param {import("./api.js").Query} query */
export function timeline(query) {
  const end = query.ended ?? (query.outcome === "running" ? Date.now() : null);
  if (end === null || !(query.reachedCluster || query.waitedFor)) return false;
  const share = (/** @type {number} */ millis) => `${((100 * millis) / Math.max(1, end - query.created)).toFixed(2)}%`;
  const rows = phases(query, end).filter(({ from, to }) => to > from).map(({ name, about, tone, from, to }) => [
    h("div", {}, name, about && h("small", {}, about)),
    svg("svg", { class: tone, "aria-hidden": "true" }, svg("rect", { class: "track", width: "100%", height: 14, rx: 4 }),
      svg("rect", { x: share(Math.max(0, from - query.created)), width: share(Math.max(to - from, (end - query.created) / 300)), height: 14, rx: 4 })),
    h("b", "number", duration(to - from)),
  ]);
  return rows.length > 0 && card("Timeline", null, h("div", "timeline", rows));
}
