// Quotas and blocks.

import { call, encoded, get, patch, post, withParameters } from "./api.js";
import { button, card, count, duration, h, heading, live, table, time } from "./dom.js";
import { ask, confirm } from "./forms.js";

/**
 * @typedef {{name: string, version: number, user: string?, source: string?, tag: string?, group: string?, eachUser: boolean, maxRunning: number?,
 *   rate: string?, burst: number?, cpu: string?, priority: number?, running: number, waiting: number, cpuMillis: number?}} Quota
 * @typedef {{id: number, user: string?, source: string?, fingerprint: string?, message: string?, author: string, created: number, expires: number?}} Block
 */

/** @type {import("./forms.js").Field[]} */
const QUOTA = [
  { name: "user", label: "User", hint: "any" },
  { name: "source", label: "Source", hint: "any" },
  { name: "tag", label: "Client tag", hint: "any" },
  { name: "group", label: "Group", hint: "any" },
  { name: "eachUser", label: "The limits are for", options: [["false", "all of them together"], ["true", "each user"]] },
  { name: "maxRunning", label: "Running at once" },
  { name: "rate", label: "Rate", hint: "such as 10/m" },
  { name: "burst", label: "Burst", hint: "one period's" },
  { name: "cpu", label: "CPU time", hint: "such as 10h/d" },
  { name: "priority", label: "Priority", hint: "0" },
];

/** The fields are filled in, so that stopping somebody takes one more click. @param {object} whose @param {(added: any) => unknown} done */
export function askToBlock(whose, done) {
  /** @type {import("./forms.js").Field[]} */
  const fields = [{ name: "user", label: "User" }, { name: "source", label: "Source" }, { name: "fingerprint", label: "Fingerprint" },
    { name: "for", label: "For", hint: "until it is lifted" }, { name: "message", label: "Message", whole: true },
    { name: "cancel", label: "Queries that run", options: [["true", "are cancelled"], ["false", "go on"]] }];
  const about = { title: "Block queries", text: "Those that match all that you name are refused, on every instance.", action: "Block", kind: "danger" };
  ask({ ...about, fields, initial: { for: "1h", ...whose } }, (values) => post("/api/v1/blocks", values).then(done));
}

/** Each leads to its queries. @param {Record<string, string?>} named */
function subject(named) {
  const set = Object.entries(named).filter(([, value]) => value);
  return set.length > 0 && h("a", { href: withParameters("/queries", named) }, set.map(([name, value]) => `${name} ${value}`).join(", "));
}

/** @param {import("./api.js").Session} session */
export function limitsPage({ mayEdit }) {
  /** @param {Quota} [quota] */
  const edit = (quota) => ask({
    title: quota ? `Edit ${quota.name}` : "Add a quota", action: "Save", initial: quota,
    fields: [{ name: "name", label: "Name", required: true, readonly: Boolean(quota), whole: true }, ...QUOTA],
  }, ({ name, ...values }) => patch(`/api/v1/quotas/${encoded(name?.trim() ?? "")}`, { ...values, version: quota?.version ?? 0 }).finally(page.refresh));
  /** @param {string} action @param {string} what @param {string} path */
  const remove = (action, what, path) =>
    button(action, "quiet", () => confirm(`${action} ${what}?`, "Its queries will no longer be held back.", action, () => call("DELETE", path).finally(page.refresh)), what);

  const page = live(async () => {
    /** @type {[Quota[], Block[]]} */
    const [quotas, blocks] = await Promise.all([get("/api/v1/quotas"), get("/api/v1/blocks")]);
    return [
      card("Blocks", mayEdit && button("Add block", "", () => askToBlock({}, page.refresh)), blocks.length === 0 ? h("p", "soft", "Nothing is blocked.") : table(blocks, [
        ["Blocks", ({ user, source, fingerprint, message }) => [subject({ user, source, fingerprint }), h("small", {}, message)], "wide wrap"],
        ["Since", (one) => [time(one.created), h("small", {}, `by ${one.author}`)]],
        ["Until", (one) => (one.expires ? time(one.expires) : "no end"), "tight"],
        ["", (one) => mayEdit && h("div", "end", remove("Lift", `block ${one.id}`, `/api/v1/blocks/${one.id}`))],
      ])),
      card("Quotas", mayEdit && button("Add quota", "primary", () => edit()), quotas.length === 0 ? h("p", "soft", "A quota caps a user, a source or a tag, or gives it priority.") : table(quotas, [
        ["Quota", ({ name, user, source, tag, group, eachUser }) =>
          [h("b", {}, name), h("small", {}, subject({ user, source, tag, group }) || "everybody", eachUser && ", each user")], "wide wrap"],
        ["Running", (one) => [count(one.running), one.maxRunning && h("small", {}, `at most ${count(one.maxRunning)}`)], "number"],
        ["Waiting", (one) => h("span", one.waiting ? "warn" : "", count(one.waiting)), "number"],
        ["Rate", (one) => [one.rate ?? "–", one.burst && h("small", {}, `burst ${one.burst}`)], "number"],
        ["CPU time", (one) => [duration(one.cpuMillis), one.cpu && h("small", {}, `of ${one.cpu}`)], "number"],
        ["Priority", (one) => one.priority ?? "–", "number"],
        ["", (one) => mayEdit && h("div", "end", button("Edit", "quiet", () => edit(one), one.name), remove("Delete", one.name, `/api/v1/quotas/${encoded(one.name)}`))],
      ])),
    ];
  }, 2);
  return [heading("Limits"), page.element];
}
