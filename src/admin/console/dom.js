// Builds pages from nodes. A string is always text, and never markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf @typedef {Leaf | Leaf[] | Leaf[][]} Content */
/** @typedef {Record<string, string | number | boolean | undefined | null | ((event: Event) => unknown)>} Attributes */

/** Each element's handlers by event, where `update` can replace them. @type {WeakMap<Element, Record<string, (event: Event) => unknown>>} */
const handlers = new WeakMap();
const SLOW_AFTER = 4000;

/** @param {Element} element @param {string} name @param {(event: Event) => unknown} handler */
function listen(element, name, handler) {
  if (!handlers.get(element)?.[name]) element.addEventListener(name, (event) => handlers.get(element)?.[name]?.(event));
  handlers.set(element, { ...handlers.get(element), [name]: handler });
}

/** A node stands for another of the same kind. @param {Node} node */
const kindOf = (node) => `${node.nodeName} ${node instanceof Element ? [node.getAttribute("data-key"), Object.keys(handlers.get(node) ?? {})] : ""}`;

/**
 * Gives `shown` the content of `fresh`, and changes only what differs. So a selection, the focus and scrolling all stay.
 * @param {Element} shown @param {Element} fresh
 */
export function update(shown, fresh) {
  const unused = [...shown.childNodes];
  for (const node of [...fresh.childNodes]) {
    const at = unused.findIndex((old) => kindOf(old) === kindOf(node));
    if (at < 0) {
      shown.insertBefore(node, unused[0] ?? null);
      continue;
    }
    unused.splice(0, at).forEach((old) => old.remove());
    const old = unused.shift();
    if (old instanceof Element && node instanceof Element) {
      for (const { name } of [...old.attributes]) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      handlers.set(old, handlers.get(node) ?? {});
      update(old, node);
    } else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  }
  unused.forEach((old) => old.remove());
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Content[]} content */
export function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") listen(element, name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  const leaves = content.flat(2).filter((leaf) => leaf !== false && leaf != null);
  element.append(...leaves.map((leaf) => (leaf instanceof Node ? leaf : String(leaf))));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes | string} attributes a string is the class @param {Content[]} content */
export function h(tag, attributes = {}, ...content) {
  return fill(document.createElement(tag), typeof attributes === "string" ? { class: attributes } : attributes, content);
}

/** @param {Content} title @param {Content} tools @param {Content[]} content */
export const card = (title, tools, ...content) =>
  h("section", "card", h("div", "bar", h("h2", {}, title), h("div", "end", tools)), ...content);
/** @param {Content} title @param {Content[]} tools */
export const heading = (title, ...tools) => h("div", "bar", h("h1", {}, title), h("div", "end", ...tools));
/** @param {string} tone @param {Content} text */
export const pill = (tone, text) => h("span", `pill ${tone}`, text);
/** @param {string?} text */
export const clip = (text) => h("span", { class: "clip", title: text }, text);
/** @param {string} title @param {Content[]} content */
export const empty = (title, ...content) => h("section", "card empty", h("h2", {}, title), ...content);
/** @param {string} text @param {string} kind @param {() => unknown} click @param {string} [subject] tells it from others with its text */
export const button = (text, kind, click, subject) =>
  h("button", { type: "button", class: kind, click, "aria-label": subject ? `${text} ${subject}` : null }, text);

/** @param {[string, Content][]} pairs */
export const facts = (pairs) =>
  h("dl", {}, pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** @param {[string, Content][]} figures */
export const tiles = (figures) => h("div", "tiles", figures.map(([name, value]) => h("div", "card", h("span", "soft", name), h("b", {}, value))));

/** @template Row @param {Row[]} rows @param {[title: Content, cell: (row: Row) => Content, kind?: string][]} columns */
export function table(rows, columns) {
  const head = h("tr", {}, columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)));
  const key = (/** @type {any} */ row) => row.id ?? row.name ?? row.key ?? row.user;
  const body = rows.map((row) => h("tr", { "data-key": key(row) }, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)))));
  return h("div", "scroll", h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * A part of the page that renders itself again. If that fails or is slow, it keeps what it last showed, and says how old that is.
 * @param {() => Promise<Content>} render @param {number} [seconds]
 */
export function live(render, seconds) {
  const [problem, shown] = [h("p", { class: "problem", role: "alert" }), h("div", "stack")];
  let [latest, shownAt] = [0, 0];
  /** @param {string} cause */
  function markStale(cause) {
    problem.textContent = shownAt ? `${cause} This is how things stood at ${time(shownAt).textContent}.` : cause;
    shown.classList.add("stale");
  }
  async function refresh() {
    const [turn, began] = [++latest, Date.now()];
    const slow = setTimeout(() => turn === latest && markStale("Segue is slow to answer."), SLOW_AFTER);
    try {
      const fresh = h("div", {}, await render());
      if (turn !== latest) return;
      update(shown, fresh);
      [problem.textContent, shownAt] = ["", began];
      shown.classList.remove("stale");
    } catch (error) {
      if (turn === latest) markStale(messageOf(error).replace(/\.?$/, "."));
    } finally {
      clearTimeout(slow);
    }
  }
  /** @param {number} period */
  async function repeat(period) {
    if (!document.hidden || latest === 0) await refresh();
    setTimeout(repeat, period, period);
  }
  if (seconds) {
    repeat(seconds * 1000);
    document.addEventListener("visibilitychange", () => document.hidden || refresh());
  } else refresh();
  return { element: h("div", "stack", problem, shown), refresh };
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
/** @param {number?} number */
export const count = (number) => number?.toLocaleString() ?? "–";

/** @param {number?} number */
export const compact = (number) => number?.toLocaleString([], { notation: "compact", maximumSignificantDigits: 3 }) ?? "–";

/** @param {number?} bytes */
export function size(bytes) {
  if (bytes === null) return "–";
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** @param {number?} millis */
export function duration(millis) {
  if (millis === null) return "–";
  if (millis < 1000) return `${Math.round(millis)} ms`;
  if (millis < 120e3) return `${Number((millis / 1000).toFixed(1))} s`;
  return millis < 7200e3 ? `${Math.round(millis / 60e3)} min` : `${(millis / 3600e3).toLocaleString([], { maximumFractionDigits: millis < 360e6 ? 1 : 0 })} h`;
}

/** @param {number} millis */
export function time(millis) {
  const date = new Date(millis);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString()} `;
  return h("time", { datetime: date.toISOString(), title: date.toISOString() }, day + date.toLocaleTimeString([], { hour12: false }));
}
