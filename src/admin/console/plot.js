import { fill, h } from "./dom.js";

const [WIDTH, HEIGHT, MARGIN] = [320, 96, 46];
const TIME_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 10e3, 20e3, 30e3, 60e3, 120e3, 300e3, 600e3, 1200e3, 1800e3, 3600e3];

/** @param {string} tag @param {import("./dom.js").Attributes} attributes @param {import("./dom.js").Content[]} content */
export const svg = (tag, attributes, ...content) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/** The least round number that is at least this one. @param {number} least */
function round(least) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return unit * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((times) => unit * times >= least && Number.isInteger(unit * times)) ?? 10);
}

/**
 * One series is drawn as bars, and several as lines.
 * @param {{title: string, times: number[], series: {name: string, tone: string, values: (number | null)[]}[], isTime?: boolean,
 *   label: (value: number) => string, link: (from: number, to: number) => string}} about the times are evenly spaced
 */
export function plot({ title, times, series, isTime, label, link }) {
  const half = Math.max(0, ...series.flatMap(({ values }) => values.map((value) => value ?? 0))) / 2;
  const top = 2 * (isTime ? (TIME_STEPS.find((step) => step >= half) ?? 3600e3 * round(half / 3600e3)) : round(half));
  const [gap, length] = [WIDTH / times.length, times[1] - times[0]];
  const y = (/** @type {number} */ value) => (HEIGHT * (1 - value / top)).toFixed(1);
  const days = (length * times.length) / 86400e3;
  /** @param {number} at @param {boolean} hasTime */
  const clock = (at, hasTime) =>
    new Date(at).toLocaleString([], { ...(days > 1 && { month: "short", day: "numeric" }), ...(hasTime && { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }) });
  /** @param {number | null} value @param {number} index */
  const bar = (value, index) => (value ? `M${(index * gap + 0.6).toFixed(1)} ${HEIGHT}V${Math.min(HEIGHT - 1, Number(y(value)))}h${(gap - 1.2).toFixed(1)}V${HEIGHT}` : "");
  /** A line is broken where there is no value. @param {number | null} value @param {number} index @param {(number | null)[]} values */
  const point = (value, index, values) => (value === null ? "" : `${values[index - 1] == null ? "M" : "L"}${((index + 0.5) * gap).toFixed(1)} ${y(value)}${values[index - 1] == null && values[index + 1] == null ? "m-2 0h4" : "h0"}`);
  const said = (/** @type {number} */ index) => series.map(({ name, values: { [index]: value } }) => `${name}: ${value === null ? "none" : label(value)}`);
  return svg(
    "svg",
    { class: "plot", viewBox: `${-MARGIN} -6 ${WIDTH + MARGIN} ${HEIGHT + 24}`, role: "img", "aria-label": title },
    [0, 0.5, 1].map((share) => [
      svg("line", { x2: WIDTH, y1: HEIGHT * share, y2: HEIGHT * share }),
      svg("text", { x: -7, y: HEIGHT * share + 4, "text-anchor": "end" }, share < 1 ? label(top * (1 - share)) : 0),
      svg("text", { x: WIDTH * share, y: HEIGHT + 16, "text-anchor": ["start", "middle", "end"][share * 2] }, clock(times[0] + length * times.length * share, days < 3)),
    ]),
    series.map(({ tone, values }) => svg("path", { class: `${series.length > 1 ? "curve" : "bars"} ${tone}`, d: values.map(series.length > 1 ? point : bar).join("") })),
    times.map((at, index) => svg("a", { href: link(at, at + length), tabindex: -1 },
      svg("rect", { x: index * gap, width: gap, height: HEIGHT }, svg("title", {}, [clock(at, true), ...said(index)].join("\n"))))),
  );
}

/** @param {{name: string, tone: string}[]} series */
export const legend = (series) => h("small", "legend", series.map(({ name, tone }) => h("span", {}, h("i", tone), name)));
