// Plots of usage over time.

import { get, withParameters } from "./api.js";
import { card, compact, count, duration, h } from "./dom.js";
import { legend, plot } from "./plot.js";

/** @typedef {import("./api.js").Usage & {at: number}} Stretch */

/** @param {string | number} minutes @param {number} [to] @returns {Promise<Stretch[]>} */
export const activity = (minutes, to) => get(withParameters("/api/v1/activity", { minutes, to }));

/** @param {Stretch[]} stretches @param {"queries" | "failed" | "cached" | "savedCpuMillis" | "cpuMillis" | "waitedMillis" | "processedBytes"} figure */
export const total = (stretches, figure) => stretches.reduce((sum, one) => sum + one[figure], 0);

/** Each stretch of a plot leads to its queries. @param {Stretch[]} stretches */
export function plots(stretches) {
  const times = stretches.map((one) => one.at);
  /** @param {string} [outcome] @returns {(from: number, to: number) => string} */
  const link = (outcome) => (from, to) => withParameters("/queries", { outcome, from: new Date(from).toISOString(), to: new Date(to).toISOString() });
  /** @param {string} title @param {"queries" | "failed" | "cpuMillis"} figure @param {string} tone @param {string} [outcome] */
  function sums(title, figure, tone, outcome) {
    const isTime = figure === "cpuMillis";
    const series = [{ name: title, tone, values: stretches.map((one) => one[figure]) }];
    const about = `${(isTime ? duration : count)(total(stretches, figure))} in all`;
    return card(title, h("small", {}, about), plot({ title, times, series, isTime, label: isTime ? duration : compact, link: link(outcome) }));
  }
  const series = /** @type {const} */ ([["p99", "warn"], ["p90", "accent"], ["p50", "good"]])
    .map(([name, tone]) => ({ name, tone, values: stretches.map((one) => one[`${name}Millis`]) }));
  return {
    queries: sums("Queries", "queries", "accent"),
    failed: sums("Failed", "failed", "bad", "failed"),
    cpu: sums("CPU time", "cpuMillis", "accent"),
    latency: card("Latency", legend(series.toReversed()), plot({ title: "Latency", times, series, isTime: true, label: duration, link: link("finished") })),
  };
}
