import { get, post } from "./api.js";
import { card, facts, h, heading, live, pill, table } from "./dom.js";
import { form } from "./forms.js";

/**
 * @typedef {{kind: string, onlyReads: boolean, tables: string[], fired: string[], problems: string[], reason: string, group: string?,
 *   possibleBackends: string[], waits: string?, refusal: string?, candidates: {name: string, group: string, load: number, eligible: boolean, why: string}[]}} Explanation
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
    facts([["Group", found.group], ["Why", found.reason], ["Rules that fired", found.fired.join(", ")], ["Statement", found.kind + (found.onlyReads ? ", only reads" : "")],
      ["Tables", found.tables.join(", ")], ["Problems", found.problems.join("; ")]]),
    found.candidates.length > 0 && table(found.candidates, [
      ["Backend", (one) => h("b", {}, one.name)],
      ["Group", (one) => one.group],
      ["Load", (one) => one.load, "number"],
      ["Eligible", (one) => [pill(one.eligible ? "good" : "soft", one.eligible ? "yes" : "no"), " ", h("span", "soft", one.why)]],
    ]));
}

async function rules() {
  /** @type {{file: string, dialect: string, rules: string[], warnings: string[], problem: string?}?} */
  const inForce = await get("/api/v1/rules");
  if (!inForce) return card("Rules in force", null, h("p", "soft", "There is no rule file."));
  return card("Rules in force", h("small", {}, `${inForce.file} · ${inForce.dialect}`),
    inForce.problem && h("p", "problem", `The file as it stands is not in force. ${inForce.problem}`),
    inForce.warnings.map((warning) => h("p", "warn", warning)), h("ol", {}, inForce.rules.map((name) => h("li", {}, name))));
}

export function routingPage() {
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
  return [heading("Routing"), h("div", "plots", card("Where would a query go?", null, question), live(rules, 3).element), answer];
}
