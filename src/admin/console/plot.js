import { fill } from "./dom.js";

const [WIDTH, HEIGHT, MARGIN] = [320, 96, 46];

/** @param {string} tag @param {import("./dom.js").Attributes} attributes @param {import("./dom.js").Content[]} content */
const svg = (tag, attributes, ...content) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/**
 * @param {string} title @param {string} tone @param {[number, number?][]} points times and values, evenly spaced
 * @param {(value: number) => string} label
 */
export function plot(title, tone, points, label) {
  const highest = Math.max(2, ...points.map(([, value]) => value ?? 0));
  const step = 10 ** Math.floor(Math.log10(highest));
  const top = Math.ceil((Math.ceil(highest / step) * step) / 2) * 2;
  const gap = WIDTH / (points.length - 1);
  const drawn = points.flatMap(([, value], index) => (value == null ? [] : [[index * gap, HEIGHT * (1 - value / top)]]));
  const curve = drawn.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L");
  const isLong = points[points.length - 1][0] - points[0][0] > 86400e3;
  /** @param {number} at */
  const clock = (at) => new Date(at).toLocaleString([], { weekday: isLong ? "short" : undefined, hour: "2-digit", minute: "2-digit", hour12: false });
  return svg(
    "svg",
    { class: `plot ${tone}`, viewBox: `${-MARGIN} -6 ${WIDTH + MARGIN} ${HEIGHT + 24}`, role: "img", "aria-label": title },
    [0, 0.5, 1].map((share) => [
      svg("line", { x2: WIDTH, y1: HEIGHT * share, y2: HEIGHT * share }),
      svg("text", { x: -7, y: HEIGHT * share + 4, "text-anchor": "end" }, label(top * (1 - share))),
      svg("text", { x: WIDTH * share, y: HEIGHT + 16, "text-anchor": ["start", "middle", "end"][share * 2] }, clock(points[Math.round((points.length - 1) * share)][0])),
    ]),
    drawn.length > 0 && [
      svg("path", { class: "area", d: `M${drawn[0][0]} ${HEIGHT}L${curve}V${HEIGHT}Z` }),
      svg("path", { class: "curve", d: `M${curve}h0` }),
    ],
    points.map(([at, value], index) =>
      svg("rect", { x: (index - 0.5) * gap, width: gap, height: HEIGHT }, svg("title", {}, `${clock(at)}: ${value == null ? "none" : label(value)}`)),
    ),
  );
}
