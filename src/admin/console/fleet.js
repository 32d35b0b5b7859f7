import { activity, plots } from "./activity.js";
import { encoded, get, patch, post } from "./api.js";
import { button, card, count, duration, empty, fill, h, heading, live, pill, table, tiles, update } from "./dom.js";
import { ask, confirm, search } from "./forms.js";
import { groupTools } from "./groups.js";
import { heaviest } from "./heaviest.js";
import { instances } from "./instances.js";

/** @typedef {import("./api.js").Backend} Backend @typedef {import("./groups.js").Group} Group */
/** @typedef {{drained: boolean, waitingFor: string[]}} Drain */

const SPANS = [["60", "Last hour"], ["360", "Last 6 hours"], ["1440", "Last day"], ["10080", "Last week"]];
/** @param {Backend} backend */
const isUsable = (backend) => backend.active && backend.health === "healthy" && !backend.ejected && backend.weight > 0;

/** @param {Backend} backend */
const timeAsleep = ({ onDemand: power }) => (power ? power.asleepMillis + (power.phase === "asleep" && power.since ? Math.max(0, Date.now() - power.since) : 0) : 0);

/** @param {Backend} backend @param {Drain | undefined} drain */
function state(backend, drain) {
  const tone = { healthy: "good", down: "bad", invalid: "bad", unknown: "soft", asleep: "soft" }[backend.health] ?? "warn";
  const [word, cause] = backend.healthDetail.replace(/\)$/, "").split(/ \((.*)/s);
  if (backend.onDemand?.phase === "draining" && drain && !drain.drained) return [pill("warn", "going to sleep"), h("small", {}, `waiting for ${drain.waitingFor.join("; ")}`)];
  if (backend.active && backend.ejected && backend.health === "healthy") return [pill("bad", "ejected"), h("small", {}, "its queries keep failing")];
  if (backend.active || backend.health === "invalid") return [pill(tone, word), h("small", {}, cause ?? (backend.weight === 0 && "at weight 0, it gets no queries"))];
  if (drain?.drained) return [pill("soft", "drained"), h("small", {}, `${backend.healthDetail}; safe to stop`)];
  return [pill("warn", "draining"), h("progress", { "aria-label": "draining" }), h("small", {}, drain && `waiting for ${drain.waitingFor.join("; ")}`)];
}

/** @param {import("./api.js").Session} session */
export function fleetPage(session) {
  const { mayEdit } = session;
  /** @type {Map<string, Drain>} */
  const drains = new Map();
  const asking = new Set();
  const minutes = new URLSearchParams(location.search).get("minutes") ?? SPANS[0][0];
  const recent = live(async () => {
    const { queries, failed, latency } = plots(await activity(minutes));
    return h("div", "plots", queries, failed, latency);
  }, 10);
  const totals = h("div", "stack");
  const fleet = live(render, 2);
  fleet.element.id = "fleet";
  /** @param {string} path @param {unknown} [body] */
  const change = (path, body) => post(path, body).finally(fleet.refresh);

  /** A dead backend is slow to answer, and must not hold up the page. @param {Backend} backend */
  function followDrain({ name, active, onDemand }) {
    if (active && onDemand?.phase !== "draining") return drains.delete(name);
    if (asking.has(name)) return;
    asking.add(name);
    get(`/api/v1/backends/${encoded(name)}/drain`).then((drain) => drains.set(name, drain), () => drains.delete(name)).finally(() => asking.delete(name));
  }

  /** @param {Backend} [backend] */
  function edit(backend) {
    const fields = [
      { name: "name", label: "Name", required: true, readonly: Boolean(backend) },
      { name: "routingGroup", label: "Group", hint: "the default group" },
      { name: "proxyTo", label: "Coordinator's URL", hint: "http://trino.example.com:8080", required: true, whole: true },
      { name: "externalUrl", label: "URL for links", hint: "the same" },
      { name: "weight", label: "Weight", hint: "1" },
    ];
    const externalUrl = backend?.externalUrl === backend?.url ? null : backend?.externalUrl;
    const initial = { ...backend, routingGroup: backend?.group, proxyTo: backend?.url, externalUrl };
    ask({ title: backend ? `Edit ${backend.name}` : "Add a backend", action: "Save", fields, initial }, async (values) => {
      const current = backend && { proxyTo: backend.url || null, externalUrl: backend.externalUrl, routingGroup: backend.group, weight: backend.weight, active: backend.active };
      await change(`/gateway/backend/modify/${backend ? "update" : "add"}`, { ...values, weight: values.weight ?? 1, active: backend?.active, current });
    });
  }

  /** @param {Backend} backend */
  function actions(backend) {
    const { name } = backend;
    const drain = () => confirm(`Drain ${name}?`, "It will get no new queries, and finish those that it has.", "Drain", () => change(`/api/v1/backends/${encoded(name)}/drain`));
    const activate = () => ask({ title: `Activate ${name}?`, text: "It will get new queries while it is healthy.", action: "Activate" }, () => change(`/gateway/backend/activate/${encoded(name)}`));
    const weigh = () => ask({ title: `Weight of ${name}`, action: "Save", fields: [{ name: "weight", label: "Weight", required: true }], initial: backend },
      ({ weight }) => patch(`/api/v1/backends/${encoded(name)}`, { weight, current: { weight: backend.weight } }).finally(fleet.refresh));
    const remove = () => confirm(`Delete ${name}?`, "It will leave the fleet, and finish the queries that it has.", "Delete", () => change("/gateway/backend/modify/delete", name));
    const wake = () => ask({ title: `Wake ${name}?`, text: "It will sleep again once it has been idle.", action: "Wake" }, () => change(`/api/v1/backends/${encoded(name)}/wake`));
    return h("div", "end", backend.health === "asleep" && button("Wake", "quiet", wake, name), backend.active ? button("Drain", "quiet", drain, name) : button("Activate", "quiet", activate, name),
      backend.declaredIn ? button("Weight", "quiet", weigh, `of ${name}`) : [button("Edit", "quiet", () => edit(backend), name), button("Delete", "quiet", remove, name)]);
  }

  /** @param {Group} group @param {Backend[]} members */
  function groupCard(group, members) {
    const about = [group.isDefault && "default", group.balancer.replace("_", " "), `${members.filter(isUsable).length} of ${members.length} usable`];
    const tools = [group.waiting > 0 && pill("warn", `${count(group.waiting)} waiting`), h("small", {}, about.filter(Boolean).join(" · ")),
      mayEdit && group.settings.length > 0 && groupTools(group, fleet.refresh)].flat();
    const paused = group.pause && h("p", "problem", group.pause.refuse ? `It is paused, and refuses queries: ${group.pause.refuse}` : "It is paused, so its queries wait.");
    return card(h("a", { href: `/queries?group=${encoded(group.name)}` }, group.name), tools, paused, members.length > 0 && h("div", "backends", table(members, [
      ["Backend", (one) => [h("b", {}, one.name), h("small", {}, h("a", { class: "soft", href: one.health !== "invalid" && (one.externalUrl ?? one.url), rel: "noreferrer" }, one.url.replace(/^\w+:\/\//, "")))]],
      ["State", (one) => [state(one, drains.get(one.name)), timeAsleep(one) > 0 && h("small", {}, `${duration(timeAsleep(one))} saved by sleep`)].flat()],
      ["Engine", (one) => (one.engine ? `${one.engine[0].toUpperCase()}${one.engine.slice(1)} ${one.version ?? ""}` : "–")],
      ["Weight", (one) => one.weight, "number"],
      ["Workers", (one) => count(one.workers), "number"],
      ["Running", (one) => count(one.running), "number"],
      ["Queued", (one) => count(one.queued), "number"],
      ["", (one) => mayEdit && actions(one)],
    ])));
  }

  async function render() {
    /** @type {[Backend[], Group[]]} */
    const [backends, groups] = await Promise.all([get("/api/v1/backends"), get("/api/v1/groups")]);
    backends.forEach(followDrain);
    /** @param {"running" | "queued" | "workers"} name */
    const sum = (name) => count(backends.reduce((total, backend) => total + (backend[name] ?? 0), 0));
    /** @type {[string, string][]} */
    const figures = [["Usable backends", `${backends.filter(isUsable).length} / ${backends.length}`], ["Workers", sum("workers")], ["Running", sum("running")],
      ["Queued on clusters", sum("queued")], ["Waiting in Segue", count(groups.reduce((total, group) => total + group.waiting, 0))]];
    update(totals, h("div", {}, tiles(figures)));
    summary.hidden = backends.length === 0;
    if (backends.length === 0) {
      return empty("No backend yet", h("p", "soft", "Tell Segue where a Presto or Trino coordinator is, here or from a shell."),
        h("pre", {}, "segue backend add trino1 http://trino.example.com:8080"), mayEdit && button("Add the first backend", "primary", () => edit()));
    }
    // A backend with a bad URL makes no group.
    for (const { group: name } of backends) {
      if (!groups.some((group) => group.name.toLowerCase() === name.toLowerCase())) groups.push({ name, balancer: "", isDefault: false, running: 0, waiting: 0, pause: null, version: 0, settings: [] });
    }
    const grouped = groups.map((group) => ({ group, members: backends.filter((one) => one.group.toLowerCase() === group.name.toLowerCase()) }));
    return grouped.filter(({ group, members }) => members.length > 0 || group.version > 0).map(({ group, members }) => fill(groupCard(group, members), { "data-key": group.name }, []));
  }

  const summary = h("div", { class: "stack", hidden: true }, totals, recent.element);
  /** @type {HTMLSelectElement} */
  const span = h("select", { "aria-label": "Time span", change: () => search({ minutes: span.value }) },
    SPANS.map(([value, text]) => h("option", { value, selected: value === minutes }, text)));
  return [heading("Fleet", span, mayEdit && button("Add backend", "primary", () => edit())), summary, fleet.element, heaviest(session), instances(session)];
}
