import { Refusal, encoded, get, withParameters } from "./api.js";
import { canceller } from "./cancel.js";
import { card, compact, count, duration, empty, facts, h, live, size, table, tiles, time } from "./dom.js";
import { elapsed, outcome, shadowNote, verdict } from "./queries.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./api.js").Query} Query */

/** @param {string} name @param {string?} value */
const filter = (name, value) => value && h("a", { href: withParameters("/queries", { [name]: value }) }, value);
/** @param {string} name @param {string[]} values */
const filters = (name, values) => values.length > 0 && values.map((value) => h("div", {}, filter(name, value)));

/** The statement, with a mark where its error is. @param {Query} query */
function statement({ sql, errorLocation, masked }) {
  const lines = (sql ?? "").split("\n");
  // Masking moves the letters of a line.
  if (!errorLocation || masked || !lines[errorLocation.line - 1]) return sql;
  const letters = [...lines[errorLocation.line - 1]];
  const before = [...lines.slice(0, errorLocation.line - 1), letters.slice(0, errorLocation.column - 1).join("")].join("\n");
  const [, word = "", after] = (sql ?? "").slice(before.length).match(/^([\p{L}\d_.]+|.)?(.*)/su) ?? [];
  return [before, h("mark", {}, word), after];
}

/** @param {Query} query */
function failure({ errorName, errorMessage, refusedBy }) {
  return errorName && h("div", "problem", h("b", {}, filter("error", errorName)), errorMessage && h("p", {}, errorMessage),
    refusedBy && h("p", {}, "Refused by the rule ", h("b", {}, filter("rule", refusedBy)), "."));
}

/** @param {import("./api.js").Session} session @param {string} id */
export function queryPage({ role, seeSql }, id) {
  const { notice, cancel } = canceller(() => page.refresh());
  const orNone = (/** @type {unknown} */ error) => (error instanceof Refusal && error.status === 404 ? null : Promise.reject(error));
  const page = live(async () => {
    /** @type {[Query | null, import("./api.js").Backend[]]} */
    const [query, backends] = await Promise.all([get(`/api/v1/queries/${encoded(id)}`).catch(orNone), role === "user" ? [] : get("/api/v1/backends")]);
    if (!query) return empty("History has no query with that id", h("p", "soft", "A query appears a moment after it arrives, and stays for history.retention."));
    const { user, fingerprint, shadow, attempts } = query;
    /** @param {string?} name @param {string} run */
    function clusterLink(name, run) {
      const backend = backends.find((one) => one.name === name);
      const page = Number.parseInt(backend?.version ?? "", 10) >= 483 ? "/ui/#/queries/" : "/ui/query.html?";
      return backend && h("a", { href: `${backend.externalUrl ?? backend.url}${page}${encoded(run)}`, rel: "noreferrer" }, `Open on ${name} ↗`);
    }
    const tools = role !== "viewer" && query.outcome === "running" && [
      cancel("Cancel query", "this query", { id: query.id }),
      user && cancel("Cancel all of this user", `every running or waiting query of ${user}`, { user }),
      fingerprint && cancel("Cancel all like it", "every running or waiting query that differs from this one only in its literals", { fingerprint }),
    ];
    const pairs = (/** @type {Record<string, string>} */ all) => Object.entries(all).map(([name, value]) => h("div", {}, h("code", {}, `${name} = ${value}`)));
    const session = [...pairs(query.sessionProperties), ...pairs(query.preparedStatements)];
    const notes = [
      query.outcome && !query.reachedCluster && !query.cached && "No cluster has had this statement, so nobody has checked its user.",
      query.truncated && "History has only the start of this statement, or only part of its session.",
      query.masked && query.sql !== null && "What is masked is shown as ***.",
    ].filter(Boolean);
    return [
      h("div", "bar", h("h1", {}, query.id), outcome(query), h("div", "end", tools)),
      failure(query),
      query.cachedFrom && h("p", "notice", "It got the result of ", h("a", { href: `/queries/${encoded(query.cachedFrom)}` }, query.cachedFrom),
        ` from the cache, which saved ${duration(query.savedCpuMillis)} of CPU time.`),
      query.cpuMillis !== null && tiles([["Time", elapsed(query)], [query.ended ? "CPU time" : "CPU time so far", duration(query.cpuMillis)], ["Rows read", compact(query.processedRows)],
        ["Bytes read", size(query.processedBytes)], ["Peak memory", size(query.peakMemoryBytes)], ["Delivered", size(query.deliveredBytes)]]),
      timeline(query),
      card("SQL", clusterLink(query.backend, attempts.at(-1)?.id ?? query.id),
        query.sql === null ? h("p", "soft", seeSql ? "History keeps no SQL." : "You may not see SQL.") : h("pre", { tabindex: 0 }, statement(query)),
        notes.length > 0 && h("small", {}, notes.join(" "))),
      h("div", "plots",
        card("Session", null, facts([["Started", time(query.created)], ["User", filter("user", user)], ["Login", query.login], ["Source", filter("source", query.source)],
          ["Schema", [query.catalog, query.schema].filter(Boolean).join(".")], ["Tables", filters("table", query.tables)], ["Tags", filters("tag", query.clientTags)],
          ["Settings", session.length > 0 && session]])),
        card("Routing", null, facts([["Group", filter("group", query.group)], ["Backend", filter("backend", query.backend)], ["Why", query.reason],
          ["Rules", filters("rule", query.rules)], ["Fingerprint", fingerprint && h("code", {}, filter("fingerprint", fingerprint))],
          ["Shadow", shadow && [outcome(shadow), ` ${shadowNote(shadow)}`, shadow.rows !== null && `: ${count(shadow.rows)} rows in ${duration(shadow.millis)}`]],
          ["Shadow's rows", shadow?.verdict && [verdict(shadow), " ", shadow.detail]]]))),
      attempts.length > 0 && card("Attempts", null, table(attempts, [
        ["Started", (attempt) => time(attempt.began)],
        ["Id", (attempt) => h("code", {}, attempt.id)],
        ["Result", (attempt) => (attempt.failure ? h("span", "bad", attempt.failure) : outcome(query)), "wide"],
        ["", (attempt) => clusterLink(attempt.backend, attempt.id) ?? attempt.backend, "number"],
      ])),
    ];
  }, 2);
  return [notice, page.element];
}
