import { encoded, get, post } from "./api.js";
import { button, card, clip, count, duration, empty, facts, h, heading, live, pill, table, time } from "./dom.js";
import { confirm, form, search } from "./forms.js";

/** @typedef {import("./api.js").Query} Query @typedef {import("./api.js").Session} Session */

const PAGE = 50;
const FILTERS = ["id", "text", "user", "source", "group", "backend", "outcome", "error", "fingerprint", "from", "to", "after"];
const OUTCOMES = ["running", "waiting", "finished", "failed", "cancelled", "abandoned"];

/** @param {{outcome: string?, backend: string?}} run */
function outcome({ outcome, backend }) {
  if (outcome === "running" && !backend) return pill("warn", "waiting");
  return pill({ running: "accent", finished: "good", failed: "bad" }[outcome ?? ""] ?? "soft", outcome ?? "unknown");
}

/** @param {Query} query */
const elapsed = ({ created, ended, outcome }) => (ended || outcome === "running" ? duration(Math.max(0, (ended ?? Date.now()) - created)) : "–");
/** @param {Query} query */
const link = ({ id, sql }) => h("a", { href: `/queries/${encoded(id)}`, class: "clip" }, h("code", {}, sql?.slice(0, 300) || id));

/** @param {Record<string, string>} fixed @param {(queries: Query[]) => Node} show @param {() => Node} none */
function paged(fixed, show, none) {
  const asked = Object.fromEntries([...new URLSearchParams(location.search)].filter(([name]) => FILTERS.includes(name)));
  const { after, ...filters } = asked;
  const newest = () => after && h("a", { href: `?${new URLSearchParams(filters)}` }, "← Newest");
  return live(async () => {
    const { queries, next } = await get(`/api/v1/queries?${new URLSearchParams({ ...asked, ...fixed, limit: String(PAGE) })}`);
    const older = next && h("a", { href: `?${new URLSearchParams({ ...asked, after: next })}` }, "Older →");
    return [queries.length === 0 ? none() : h("section", "card", show(queries)), (after || older) && h("div", "bar", newest(), h("div", "end", older))];
  }, after || asked.text ? 10 : 3).element;
}

/** @param {Session} session */
export function queriesPage({ seeSql }) {
  const asked = Object.fromEntries(new URLSearchParams(location.search));
  /** @type {import("./forms.js").Field[]} */
  const fields = [
    ...(seeSql ? [{ name: "text", label: "SQL contains", whole: true }] : []),
    { name: "id", label: "Id" },
    { name: "user", label: "User" },
    { name: "source", label: "Source" },
    { name: "group", label: "Group" },
    { name: "backend", label: "Backend" },
    { name: "outcome", label: "State", options: [["", "any"], ...OUTCOMES.map((name) => /** @type {[string, string]} */ ([name, name]))] },
    { name: "error", label: "Error name" },
    { name: "fingerprint", label: "Fingerprint" },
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
    ["Query", (query) => [link(query), query.errorName && h("small", "bad", query.errorName)], "wide"],
    ["User", (query) => clip(query.user)],
    ["Source", (query) => clip(query.source)],
    ["Backend", (query) => clip(query.backend ?? "–")],
    ["Time", elapsed, "number"],
  ]), () => empty("No query matches", h("p", "soft", "Queries appear here a moment after they arrive.")));
  return [heading("Queries"), h("section", "card", filters), list];
}

export function shadowsPage() {
  /** @param {Query} query */
  function ratio({ shadow, created, ended, outcome }) {
    if (shadow?.outcome !== "finished" || outcome !== "finished" || !ended) return "–";
    const times = shadow.millis / Math.max(1, ended - created);
    return h("b", times > 1.25 ? "bad" : times < 0.8 ? "good" : "soft", `${times.toFixed(2)}×`);
  }
  return [heading("Shadows"), paged({ shadowed: "true" }, (queries) => table(queries, [
    ["Started", (query) => time(query.created)],
    ["Query", link, "wide"],
    ["Live", (query) => [outcome(query), h("small", {}, clip(query.errorName ?? query.backend))]],
    ["Live time", elapsed, "number"],
    ["Shadow", ({ shadow }) => shadow && [outcome(shadow), h("small", {}, clip(shadow.errorName ?? shadow.backend))]],
    ["Shadow time", ({ shadow }) => shadow && duration(shadow.millis), "number"],
    ["Ratio", ratio, "number"],
  ]), () => empty("No shadow has run", h("p", "soft", "A group can mirror a sample of its reads to another."), h("pre", {}, "groups: {adhoc: {shadow: {group: next, sample: 0.05}}}")))];
}

/** @param {Session} session @param {string} id */
export function queryPage({ mayEdit }, id) {
  const notice = h("p", { class: "soft", role: "status" });
  /** @param {string} text @param {string} about @param {Record<string, string?>} which */
  const cancel = (text, about, which) => button(text, "", () => confirm(`${text}?`, `This stops ${about}. A write may have committed already.`, text, async () => {
    /** @type {{cancelled: number, notCancelled: {id: string, reason: string}[]}} */
    const { cancelled, notCancelled } = await post("/api/v1/cancel", which);
    const refusals = notCancelled.slice(0, 10).map((one) => h("span", "problem", ` ${one.id} is not cancelled: ${one.reason}.`));
    notice.replaceChildren(`Queries cancelled: ${cancelled}`, ...refusals, notCancelled.length > 10 ? ` Nor are ${notCancelled.length - 10} more.` : "");
    await page.refresh();
  }));
  const page = live(async () => {
    /** @type {[Query, import("./api.js").Backend[]]} */
    const [query, backends] = await Promise.all([get(`/api/v1/queries/${encoded(id)}`), get("/api/v1/backends")]);
    const { user, fingerprint, shadow, attempts } = query;
    /** @param {string?} name @param {string} run */
    function clusterLink(name, run) {
      const backend = backends.find((one) => one.name === name);
      const page = Number.parseInt(backend?.version ?? "", 10) >= 483 ? "/ui/#/queries/" : "/ui/query.html?";
      return backend && h("a", { href: `${backend.externalUrl ?? backend.url}${page}${encoded(run)}`, rel: "noreferrer" }, `Open on ${name} ↗`);
    }
    /** @param {"user" | "source" | "group" | "backend" | "fingerprint"} name */
    const filter = (name) => query[name] && h("a", { href: `/queries?${name}=${encoded(query[name])}` }, query[name]);
    const tools = mayEdit && query.outcome === "running" && [
      cancel("Cancel query", "this query", { id: query.id }),
      user && cancel("Cancel all of this user", `every running or waiting query of ${user}`, { user }),
      fingerprint && cancel("Cancel all like it", "every running or waiting query that differs from this one only in its literals", { fingerprint }),
    ];
    const pairs = (/** @type {Record<string, string>} */ all) => Object.entries(all).map(([name, value]) => h("div", {}, h("code", {}, `${name} = ${value}`)));
    const session = [...pairs(query.sessionProperties), ...pairs(query.preparedStatements)];
    return [
      h("div", "bar", h("h1", {}, query.id), outcome(query), h("div", "end", tools)),
      query.errorName && h("p", "problem", query.errorName),
      card("SQL", clusterLink(query.backend, attempts.at(-1)?.id ?? query.id), query.sql === null ? h("p", "soft", "You may not see SQL.") : h("pre", { tabindex: 0 }, query.sql)),
      query.outcome && !query.reachedCluster && h("p", "soft", "No cluster has had this statement, so nobody has checked its user."),
      query.truncated && h("p", "soft", "History has only the start of this statement, or only part of its session."),
      query.masked && h("p", "soft", "Secrets are shown as ***."),
      h("div", "plots",
        card("Session", null, facts([["Started", time(query.created)], ["Time", elapsed(query)], ["User", filter("user")], ["Source", filter("source")],
          ["Schema", [query.catalog, query.schema].filter(Boolean).join(".")], ["Tags", query.clientTags.join(", ")], ["Settings", session.length > 0 && session]])),
        card("Routing", null, facts([["Group", filter("group")], ["Backend", filter("backend")], ["Why", query.reason], ["Fingerprint", fingerprint && h("code", {}, filter("fingerprint"))],
          ["Shadow", shadow && [outcome(shadow), ` on ${shadow.backend} in ${duration(shadow.millis)}; `, shadow.errorName ?? `${count(shadow.rows)} rows`]]]))),
      attempts.length > 0 && card("Attempts", null, table(attempts, [
        ["Started", (attempt) => time(attempt.began)],
        ["Id", (attempt) => h("code", {}, attempt.id)],
        ["Result", (attempt) => (attempt.failure ? h("span", "bad", attempt.failure) : outcome(query)), "wide"],
        ["", (attempt) => clusterLink(attempt.backend, attempt.id) ?? attempt.backend, "number"],
      ])),
    ];
  }, 2);
  return [page.element, notice];
}
