import { encoded, get, post } from "./api.js";
import { button, card, duration, empty, fill, h, heading, live, pill, table, time } from "./dom.js";
import { ask, confirm } from "./forms.js";

/**
 * @typedef {{group: string, new: string, old: string, steps: number[], step: number, stage: string, waitingFor: string?,
 *   events: {at: number, text: string}[], findings: {id: string, text: string}[]}} Rollout
 */

/** @param {Rollout} rollout */
function steps({ steps: all, step, stage }) {
  const current = stage.startsWith("undo") ? "bad" : "accent";
  return all.map((share, index) => [pill(index < step ? "good" : index === step && stage !== "waiting" ? current : "soft", share ? `${share}%` : "shadow"), " "]);
}

/** @param {import("./api.js").Session} session */
export function rolloutsPage({ mayEdit }) {
  async function start() {
    /** @type {import("./api.js").Backend[]} */
    const backends = await get("/api/v1/backends");
    /** @type {[string, string][]} */
    const options = backends.filter((one) => one.active).map((one) => [one.name, `${one.name} (${one.group})`]);
    const fields = [
      { name: "replace", label: "Backend to replace", options, required: true },
      { name: "name", label: "New backend's name", required: true },
      { name: "url", label: "New coordinator's URL", required: true, whole: true },
      { name: "steps", label: "Steps", hint: "shadow,5,25,100" },
      { name: "hold", label: "Least time at each step", hint: "10m" },
      { name: "minQueries", label: "Least queries at each step", hint: "20" },
      { name: "maxErrorRise", label: "Allowed rise in errors", hint: "0.02" },
      { name: "maxSlowdown", label: "Allowed slowdown", hint: "1.5" },
    ];
    ask({ title: "Start a rollout", action: "Start", fields }, (values) => post("/api/v1/rollouts", values).finally(list.refresh));
  }

  /** @param {Rollout} rollout */
  function show(rollout) {
    const { group, old, stage, events, findings, waitingFor } = rollout;
    const abort = () => confirm(`Abort the rollout in ${group}?`, `${rollout.new} will be deactivated, and ${old} will stay.`, "Abort",
      () => post(`/api/v1/rollouts/${encoded(group)}/abort`).finally(list.refresh));
    const isOpen = stage !== "done" && !stage.startsWith("undo");
    const spans = events.map((event, index) => ({ ...event, key: index, until: events[index + 1]?.at ?? (isOpen ? Date.now() : null) }));
    return fill(card(`${group}: from ${old} to ${rollout.new}`, [pill(isOpen ? "accent" : stage === "done" ? "good" : "bad", stage), mayEdit && isOpen && button("Abort", "quiet", abort, group)],
      h("p", {}, steps(rollout), waitingFor && h("span", "soft", `Waiting for ${waitingFor}.`)),
      table(spans, [["When", (one) => time(one.at), "tight"], ["What", (one) => one.text, "wide wrap"], ["For", (one) => duration(one.until && Math.max(0, one.until - one.at)), "number"]]),
      findings.length > 0 && table(findings, [
        ["Query that decided it", ({ id }) => h("a", { href: `/queries/${encoded(id)}` }, h("code", {}, id)), "tight"],
        ["On the new backend", (one) => one.text, "wide wrap"],
      ])), { "data-key": group }, []);
  }

  const list = live(async () => {
    /** @type {Rollout[]} */
    const all = await get("/api/v1/rollouts");
    return all.length > 0 ? all.map(show) : empty("No rollout yet", h("p", "soft", "A rollout moves a backend's queries to a new one step by step, and undoes that if the new one is worse."),
      h("pre", {}, "segue rollout start trino2 http://trino2.example.com:8080 --replace trino1"));
  }, 2);
  return [heading("Rollouts", mayEdit && button("Start a rollout", "primary", start)), list.element];
}
