// Editing the rules in the database, and going back to an earlier version.

import { call, encoded, get, post } from "./api.js";
import { button, clip, count, h, messageOf, pill, table, time } from "./dom.js";
import { ask } from "./forms.js";

/**
 * @typedef {{version: number?, dialect: string, text: string}} Source
 * @typedef {{queries: number, changed: number, differences: {user: string?, before: string, after: string, queries: number, example: string}[]}} Trial
 */

const SAMPLE = `---
name: scheduled jobs
condition: 'request.getHeader("X-Trino-Source") == "airflow"'
actions:
  - 'result.put("routingGroup", "etl")'
`;

/** @param {{warnings: string[], trial: Trial}} result */
function effect({ warnings, trial: { queries, changed, differences } }) {
  return [
    ...warnings.map((warning) => h("p", "warn", warning)),
    h("p", "notice", queries > 0 ? `Of ${count(queries)} recent queries, ${count(changed)} would fare otherwise.` : "The rules are valid. History has no recent query to try them on."),
    ...(changed === 0 ? [] : [table(differences.map((one) => ({ ...one, id: JSON.stringify(one) })), [
      ["User", (one) => clip(one.user)],
      ["Queries", (one) => h("a", { href: `/queries/${encoded(one.example)}`, target: "_blank" }, count(one.queries)), "number"],
      ["Now", (one) => one.before, "wrap"],
      ["Would be", (one) => h("b", one.after.startsWith("refused: ") ? "bad" : "", one.after), "wrap"],
    ])]),
  ];
}

/** Nothing is saved before its effect has been shown. @param {Source | null} source @param {() => unknown} saved */
export function editRules(source, saved) {
  let [version, tried] = [source?.version ?? 0, ""];
  const numbers = h("pre", { "aria-hidden": "true" });
  /** @type {HTMLTextAreaElement} */
  const text = h("textarea", { "aria-label": "Rules", spellcheck: "false", wrap: "off", placeholder: SAMPLE, input: () => changed(), scroll: () => (numbers.scrollTop = text.scrollTop) }, source?.text);
  const dialect = h("select", { "aria-label": "Dialect", change: () => changed() }, ["trino_gateway", "lyft"].map((name) => h("option", { selected: name === source?.dialect }, name)));
  const [problem, result, action] = [h("p", { class: "problem", role: "alert" }), h("div", "stack"), button("Check", "primary", act)];
  const isDirty = () => text.value !== (source?.text ?? "").replaceAll("\r\n", "\n");
  const warnOfLoss = (/** @type {Event} */ event) => isDirty() && event.preventDefault();
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { class: "large", "aria-labelledby": "dialog-title", cancel: warnOfLoss, close }, h("h2", { id: "dialog-title" }, "Edit the rules"),
    h("div", "stack", h("div", "editor", numbers, text), problem, result, h("div", "bar", dialect, h("div", "end", button("Discard", "", () => dialog.close()), action))));

  function close() {
    removeEventListener("beforeunload", warnOfLoss);
    dialog.remove();
  }

  /** @param {number} [faulty] */
  function changed(faulty) {
    numbers.replaceChildren(...text.value.split("\n").map((_, index) => h(index + 1 === faulty ? "mark" : "span", {}, `${index + 1}\n`)));
    [tried, action.textContent] = ["", "Check"];
    result.replaceChildren();
  }

  async function act() {
    if (dialog.ariaBusy) return;
    const [asked, dryRun] = [text.value, !tried || tried !== text.value];
    [dialog.ariaBusy, problem.textContent] = ["true", ""];
    try {
      const answer = await call("PUT", "/api/v1/rules", { text: asked, dialect: dialect.value, version, dryRun });
      if (!dryRun) return dialog.close(), await saved();
      changed();
      if (answer.version !== version) {
        problem.textContent = `Version ${answer.version} has been put in force since you began. Saving replaces it, with the effect below.`;
        version = answer.version;
      }
      result.append(...effect(answer));
      [tried, action.textContent] = [asked, "Save"];
    } catch (error) {
      problem.textContent = messageOf(error).replace(/^text: /, "");
      const line = Number(problem.textContent.match(/^line (\d+)/)?.[1]);
      changed(line);
      if (line) {
        const start = asked.split("\n").slice(0, line - 1).reduce((length, one) => length + one.length + 1, 0);
        text.setSelectionRange(start, start);
        text.focus();
      }
    } finally {
      dialog.ariaBusy = null;
    }
  }

  addEventListener("beforeunload", warnOfLoss);
  document.body.append(dialog);
  changed();
  dialog.showModal();
}

/** @param {number} inForce @param {boolean} mayEdit @param {() => unknown} refresh */
export async function versions(inForce, mayEdit, refresh) {
  /** @type {{version: number, created: number, author: string}[]} */
  const all = await get("/api/v1/rules/versions").catch(() => []);
  /** @param {number} to */
  async function restore(to) {
    const { text } = await get(`/api/v1/rules/versions/${to}`);
    ask({ title: `Put version ${to} in force?`, action: "Restore", fields: [{ name: "text", label: "Its rules", type: "lines", readonly: true, whole: true }], initial: { text } },
      () => post("/api/v1/rules/rollback", { to, version: inForce }).finally(refresh));
  }
  return all.length > 0 && table(all.slice(0, 10).map((one) => ({ ...one, id: one.version })), [
    ["Version", (one) => one.version],
    ["Pushed", (one) => time(one.created)],
    ["By", (one) => clip(one.author), "wide"],
    ["", ({ version }) => h("div", "end", version === inForce ? pill("good", "in force") : mayEdit && button("Restore", "quiet", () => restore(version), `version ${version}`))],
  ]);
}
