import { get, post, withParameters } from "./api.js";
import { button, card, count, facts, h, heading, live, pill, table } from "./dom.js";
import { form } from "./forms.js";
import { editRules, versions } from "./rule-editor.js";

/**
 * @typedef {{kind: string, onlyReads: boolean, tables: string[], fired: string[], problems: string[], reason: string, group: string?,
 *   possibleBackends: string[], waits: string?, refusal: string?, refusedBy: string?, candidates: {name: string, group: string, load: number, eligible: boolean, why: string}[]}} Explanation
 */

/** @param {Explanation} found */
function verdict({ refusal, waits, possibleBackends }) {
  if (refusal) return pill("bad", "refused");
  if (waits) return pill("warn", "would wait");
  if (possibleBackends.length > 3) return pill("good", `goes to one of ${possibleBackends.length} backends`);
  return pill("good", possibleBackends.length > 0 ? `goes to ${possibleBackends.join(" or ")}` : "answered by Segue");
}

/** @param {Explanation} found */
function explanation(found) {
  return card("Answer", verdict(found), found.refusal && h("p", "problem", found.refusal), found.waits && h("p", "warn", found.waits),
    facts([["Group", found.group], ["Why", found.reason], ["Refused by", found.refusedBy], ["Rules that fired", found.fired.join(", ")], ["Statement", found.kind + (found.onlyReads ? ", only reads" : "")],
      ["Tables", found.tables.join(", ")], ["Problems", found.problems.join("; ")]]),
    found.candidates.length > 0 && table(found.candidates, [
      ["Backend", (one) => h("b", {}, one.name)],
      ["Group", (one) => one.group],
      ["Load", (one) => one.load, "number"],
      ["Eligible", (one) => [pill(one.eligible ? "good" : "soft", one.eligible ? "yes" : "no"), " ", h("span", "soft", one.why)]],
    ]));
}

/** @typedef {{name: string, line: number, depth: number, condition: string, actions: string[]}} Rule */

/** @param {boolean} mayEdit @param {() => unknown} refresh */
async function policy(mayEdit, refresh) {
  /** @type {[{file: string?, version: number?, text: string, dialect: string, written: Rule[], warnings: string[], problem: string?} | null, {name: string, tests: Record<string, string>, group: string}[],
   *   import("./api.js").Usage[] | null]} */
  const [inForce, selectors, usage] = await Promise.all([get("/api/v1/rules"), get("/api/v1/selectors"), get("/api/v1/usage?by=rule&from=24h").catch(() => null)]);
  const fired = new Map(usage?.map(({ key, queries }) => [key, queries]));
  /** @type {[string, (one: {name: string}) => import("./dom.js").Content, string]} */
  const firings = ["Fired in the last day", ({ name }) => (usage ? h("a", { href: withParameters("/queries", { rule: name }) }, count(fired.get(name) ?? 0)) : "?"), "number"];
  const code = (/** @type {string} */ text) => h("code", "lines", text);
  const edit = mayEdit && !inForce?.file && button("Edit rules", "primary", () => editRules(inForce, refresh));
  const earlier = !inForce?.file && (await versions(inForce?.version ?? 0, mayEdit, refresh));
  return [
    !inForce ? card("Rules", edit, h("p", "soft", "There are no rules.")) : card("Rules", [h("small", {}, `${inForce.file ?? `version ${inForce.version}`} · ${inForce.dialect}`), edit],
      inForce.problem && h("p", "problem", `The ${inForce.file ? "file" : "version"} as it stands is not in force. ${inForce.problem}`), inForce.warnings.map((warning) => h("p", "warn", warning)),
      table(inForce.written, [
        ["Rule", ({ name, depth, line }) => [h("b", "lines", "↳ ".repeat(depth), name), h("small", {}, `line ${line}`)]],
        ["If", (rule) => code(rule.condition)],
        ["Then", (rule) => rule.actions.map(code)],
        firings,
      ])),
    selectors.length > 0 && card("Selectors", h("small", {}, "the first that matches, if no rule chose a group"), table(selectors, [
      ["Selector", (one) => h("b", "tight", one.name)],
      ["If", ({ tests }) => (Object.keys(tests).length > 0 ? Object.entries(tests).map(([name, text]) => code(`${name}: ${text}`)) : "every query")],
      ["Group", (one) => one.group],
      firings,
    ])),
    earlier && card("Versions", null, earlier),
  ];
}

/** @param {import("./api.js").Session} session */
export function routingPage({ mayEdit }) {
  /** @type {ReturnType<typeof live>} */
  const inForce = live(() => policy(mayEdit, () => inForce.refresh()), 3);
  const answer = h("div", { class: "stack", "aria-live": "polite" });
  const fields = [
    { name: "sql", label: "SQL", type: "lines", required: true, whole: true },
    { name: "user", label: "User" },
    { name: "source", label: "Source" },
    { name: "headers", label: "Headers, one on each line", type: "lines", hint: "X-Trino-Catalog: hive", whole: true },
  ];
  const question = form(fields, {}, async (values) => {
    answer.replaceChildren();
    const lines = (values.headers ?? "").split("\n").filter((line) => line.trim());
    if (lines.some((line) => !line.includes(":"))) throw new Error("headers: expected Name: value");
    const headers = Object.fromEntries(lines.map((line) => line.split(/:(.*)/s, 2).map((part) => part.trim())));
    answer.replaceChildren(explanation(await post("/api/v1/route", { ...values, headers })));
  }, h("button", "primary", "Explain"));
  return [heading("Routing"), inForce.element, h("div", "plots", card("Where would a query go?", null, question), answer)];
}
