import { encoded, get } from "./api.js";
import { button, clip, duration, empty, h, heading, live, pill, table, time } from "./dom.js";
import { form, search } from "./forms.js";

/** @typedef {import("./api.js").Query} Query @typedef {import("./api.js").Session} Session */

const PAGE = 50;
const FILTERS = ["id", "text", "user", "source", "group", "backend", "outcome", "error", "fingerprint", "table", "tag", "rule", "from", "to", "after"];
/** Below this, a time is mostly noise. */
const LEAST_TIME_TO_COMPARE = 20;
const OUTCOMES = ["running", "waiting", "finished", "failed", "cancelled", "abandoned"];

/** @param {{outcome: string?, backend: string?}} run */
export function outcome({ outcome, backend }) {
  if (outcome === "running" && !backend) return pill("warn", "waiting");
  return pill({ running: "accent", finished: "good", failed: "bad" }[outcome ?? ""] ?? "soft", outcome ?? "unknown");
}

/** @param {Query} query */
export const elapsed = ({ created, ended, outcome }) => (ended || outcome === "running" ? duration(Math.max(0, (ended ?? Date.now()) - created)) : "–");
/** @param {Query} query */
const link = ({ id, sql }) => h("a", { href: `/queries/${encoded(id)}`, class: "clip" }, h("code", {}, sql?.slice(0, 300) || id));

/** @param {import("./api.js").Shadow} shadow */
export const verdict = ({ verdict: code }) => code && pill(code === "match" ? "good" : /mismatch|test_failed/.test(code) ? "bad" : "soft", code.replaceAll("_", " "));
/** @param {import("./api.js").Shadow} shadow */
export const shadowNote = ({ backend, group, errorName }) => (backend ? (errorName ?? backend) : `no backend in ${group}`);

/** @param {Record<string, string>} fixed @param {(queries: Query[]) => Node} show @param {() => Node} none */
function paged(fixed, show, none) {
  const asked = Object.fromEntries([...new URLSearchParams(location.search)].filter(([name]) => FILTERS.includes(name)));
  const { after, ...filters } = asked;
  const newest = () => after && h("a", { href: `?${new URLSearchParams(filters)}` }, "← Newest");
  return live(async () => {
    const { queries, next, notice } = await get(`/api/v1/queries?${new URLSearchParams({ ...asked, ...fixed, limit: String(PAGE) })}`);
    const older = next && h("a", { href: `?${new URLSearchParams({ ...asked, after: next })}` }, "Older →");
    return [queries.length > 0 ? h("section", "card", show(queries)) : !notice && none(), notice && h("p", "notice", notice),
      (after || older) && h("div", "bar", newest(), h("div", "end", older))];
  }, after || asked.text ? 10 : 3).element;
}

/** @param {Session} session */
export function queriesPage({ role, seeSql }) {
  const asked = Object.fromEntries(new URLSearchParams(location.search));
  /** @type {import("./forms.js").Field[]} */
  const fields = [
    ...(seeSql ? [{ name: "text", label: "SQL contains" }, { name: "table", label: "Table" }] : []),
    { name: "id", label: "Id" },
    ...(role === "user" ? [] : [{ name: "user", label: "User" }]),
    { name: "source", label: "Source" },
    { name: "group", label: "Group" },
    { name: "backend", label: "Backend" },
    { name: "outcome", label: "State", options: [["", "any"], ...OUTCOMES.map((name) => /** @type {[string, string]} */ ([name, name]))] },
    { name: "error", label: "Error name" },
    { name: "fingerprint", label: "Fingerprint" },
    { name: "tag", label: "Client tag" },
    { name: "rule", label: "Rule" },
    { name: "from", label: "From", type: "datetime-local" },
    { name: "to", label: "To", type: "datetime-local" },
  ];
  /** @param {string | undefined} text @param {number} shift */
  function local(text, shift) {
    const date = new Date(new Date(text ?? "").getTime() - shift);
    return isNaN(date.getTime()) ? "" : new Date(date.getTime() - date.getTimezoneOffset() * 60e3).toISOString().slice(0, 16);
  }
  /** The URL has UTC, so that a link means the same to everyone. @param {string?} text @param {number} shift */
  const utc = (text, shift) => text && new Date(new Date(text).getTime() + shift).toISOString();
  // To the API, `to` is an instant that is left out. Here it is a whole minute.
  const filters = form(fields, { ...asked, from: local(asked.from, 0), to: local(asked.to, 1) },
    (values) => search({ ...values, from: utc(values.from, 0), to: utc(values.to, 60e3) }),
    button("Clear", "", () => search({})), h("button", "primary", "Search"));
  filters.classList.add("filters");
  const list = paged({}, (queries) => table(queries, [
    ["Started", (query) => time(query.created)],
    ["State", outcome],
    ["Query", (query) => [link(query), query.errorName && h("small", "bad", clip([query.errorName, query.errorMessage].filter(Boolean).join(": ")))], "wide"],
    ["User", (query) => clip(query.user)],
    ["Source", (query) => clip(query.source)],
    ["Backend", (query) => clip(query.backend ?? (query.cached ? "(cache)" : "–"))],
    ["CPU", (query) => duration(query.cpuMillis), "number"],
    ["Time", elapsed, "number"],
  ]), () => empty("No query matches", h("p", "soft", "Queries appear here a moment after they arrive.")));
  return [heading("Queries"), h("section", "card", filters), list];
}

export function shadowsPage() {
  /** @param {Query} query */
  function ratio({ shadow }) {
    if (shadow?.outcome !== "finished" || !shadow.controlMillis || Math.max(shadow.millis, shadow.controlMillis) < LEAST_TIME_TO_COMPARE) return "–";
    const times = shadow.millis / shadow.controlMillis;
    return h("b", times > 1.25 ? "bad" : times < 0.8 ? "good" : "soft", `${times.toFixed(2)}×`);
  }
  return [heading("Shadows"), paged({ shadowed: "true" }, (queries) => table(queries, [
    ["Started", (query) => time(query.created)],
    ["Query", link, "wide"],
    ["Live", (query) => [outcome(query), h("small", {}, clip(query.errorName ?? query.backend))]],
    ["Shadow", ({ shadow }) => shadow && [outcome(shadow), h("small", {}, clip(shadowNote(shadow)))]],
    ["Rows", ({ shadow }) => shadow && [verdict(shadow), h("small", {}, clip(shadow.detail))]],
    ["Control's time", ({ shadow }) => shadow && [duration(shadow.controlMillis), h("small", {}, `CPU ${duration(shadow.controlCpuMillis)}`)], "number"],
    ["Shadow's time", ({ shadow }) => shadow && [duration(shadow.millis), h("small", {}, `CPU ${duration(shadow.cpuMillis)}`)], "number"],
    ["Ratio", ratio, "number"],
  ]), () => empty("No shadow has run", h("p", "soft", "A group can mirror a sample of its reads to another."), h("pre", {}, "groups: {adhoc: {shadow: {group: next, sample: 0.05}}}")))];
}
