import { encoded, get, post } from "./api.js";
import { button, card, h, heading, live, messageOf, pill, table } from "./dom.js";
import { ask, confirm, form, labelOf, search } from "./forms.js";

/**
 * @typedef {{resourceGroupId: number, name: string, parent: number?, environment: string?, softMemoryLimit: string?,
 *   maxQueued: number, hardConcurrencyLimit: number, schedulingPolicy: string?}} Group
 * @typedef {{resourceGroupId: number, priority: number, userRegex: string?, sourceRegex: string?, queryType: string?,
 *   clientTags: string?, selectorResourceEstimate: string?}} Selector
 * @typedef {{name: string, value: string?}} Property
 * @typedef {import("./forms.js").Field} Field
 */

/** @param {string[]} names @returns {[string, string][]} */
const choices = (names) => names.map((name) => [name, name || "not set"]);

/** @type {Field[]} */
const GROUP = [
  { name: "environment", label: "Environment", hint: "the cluster's node.environment" },
  { name: "softMemoryLimit", label: "Soft memory limit", hint: "80% or 100GB", required: true },
  { name: "hardConcurrencyLimit", label: "Hard concurrency limit", required: true },
  { name: "softConcurrencyLimit", label: "Soft concurrency limit" },
  { name: "maxQueued", label: "Most queued", required: true },
  { name: "schedulingPolicy", label: "Scheduling policy", options: choices(["", "fair", "weighted", "weighted_fair", "query_priority"]) },
  { name: "schedulingWeight", label: "Scheduling weight" },
  { name: "softCpuLimit", label: "Soft CPU limit", hint: "30m" },
  { name: "hardCpuLimit", label: "Hard CPU limit", hint: "1h" },
  { name: "jmxExport", label: "Export to JMX", options: choices(["", "true", "false"]) },
];
/** @type {Field[]} */
const SELECTOR = [
  { name: "priority", label: "Priority", hint: "the highest is tried first", required: true },
  { name: "queryType", label: "Query type", hint: "SELECT" },
  { name: "userRegex", label: "User pattern", hint: "svc_.*" },
  { name: "sourceRegex", label: "Source pattern" },
  { name: "clientTags", label: "Client tags", hint: '["big"]' },
  { name: "selectorResourceEstimate", label: "Resource estimate", hint: "JSON" },
];

/** The fields, and one more for each other column. @param {Field[]} fields @param {string[]} columns @returns {Field[]} */
const withColumns = (fields, columns) =>
  [...fields, ...columns.filter((name) => name !== "resourceGroupId" && !fields.some((field) => field.name === name)).map((name) => ({ name, label: labelOf(name) }))];

/** @param {import("./api.js").Session} session */
export function resourceGroupsPage({ mayEdit }) {
  const schema = new URLSearchParams(location.search).get("schema") ?? "";
  /** @param {string} path */
  const at = (path) => `/presto/${path}?useSchema=${encoded(schema)}`;
  /** The fields that the tables have columns for. @type {{group: string[], selector: string[]}} */
  let columns = { group: [], selector: [] };

  /** An edit that would make a cluster fail queries is asked about again. @param {string} path @param {unknown} [body] */
  async function change(path, body) {
    try {
      await post(at(path), body);
    } catch (error) {
      const [warning, advice] = messageOf(error).split("; to do it anyway");
      if (!advice) throw error;
      confirm("Queries would fail", `${warning[0].toUpperCase()}${warning.slice(1)}.`, "Do it anyway", () => post(`${at(path)}&force=true`, body).finally(page.refresh));
    } finally {
      await page.refresh();
    }
  }

  /** @param {string} what @param {string} path @param {unknown} [body] */
  const remove = (what, path, body) =>
    button("Delete", "quiet", () => confirm(`Delete ${what}?`, "Clusters take this up within seconds.", "Delete", () => change(path, body)), what);

  /** @param {Group[]} groups @param {Partial<Group>} group */
  function editGroup(groups, group) {
    /** @type {[string, string][]} */
    const parents = groups.filter((other) => other.resourceGroupId !== group.resourceGroupId).map((other) => [String(other.resourceGroupId), `${other.name} (${other.resourceGroupId})`]);
    /** @type {Field[]} */
    const fields = [{ name: "name", label: "Name", required: true }, { name: "parent", label: "Parent", options: [["", "none"], ...parents] }, ...GROUP];
    ask({ title: group.name ? `Edit ${group.name}` : "Add a resource group", action: "Save", fields: withColumns(fields, columns.group), initial: group }, (values) =>
      group.resourceGroupId === undefined ? change("resourcegroup/create", values) : change("resourcegroup/update", { ...values, resourceGroupId: group.resourceGroupId, current: group }));
  }

  /** @param {Group} group @param {Selector} [current] */
  function editSelector({ name, resourceGroupId }, current) {
    ask({ title: `${current ? "Edit" : "Add"} a selector of ${name}`, action: "Save", fields: withColumns(SELECTOR, columns.selector), initial: current }, (values) => {
      const update = { ...values, resourceGroupId };
      return current ? change("selector/update", { current, update, mustExist: true }) : change("selector/create", update);
    });
  }

  /** @param {Property} [property] */
  function editProperty(property) {
    const fields = [{ name: "name", label: "Name", required: true, readonly: Boolean(property) }, { name: "value", label: "Value", hint: "1h" }];
    ask({ title: "Global property", action: "Save", fields, initial: property ?? { name: "cpu_quota_period" } },
      (values) => change(`globalproperty/${property ? "update" : "create"}`, { ...values, current: property }));
  }

  /** @param {Group} group @param {Selector} selector */
  function selectorRow(group, selector) {
    const tests = Object.entries(selector).filter(([name, value]) => value !== null && name !== "resourceGroupId" && name !== "priority");
    const shown = tests.map(([name, value]) => h("span", {}, h("small", {}, `${labelOf(name).toLowerCase().replace(/ pattern$|^selector /, "")} `), h("code", {}, value === "" ? '""' : value)));
    const what = `selector ${selector.priority} of ${group.name}`;
    return h("li", "bar", pill("accent", `selector ${selector.priority}`), shown.length > 0 ? shown : h("small", {}, "every query"),
      mayEdit && h("div", "end", button("Edit", "quiet", () => editSelector(group, selector), what), remove(what, "selector/delete", selector)));
  }

  const page = live(async () => {
    /** @type {[Group[], Selector[], Property[], typeof columns]} */
    const [groups, selectors, properties, fields] = await Promise.all([get(at("resourcegroup/read")), get(at("selector/read")), get(at("globalproperty/read")), get(at("resourcegroup/fields"))]);
    columns = fields;
    const unshown = new Set(groups);
    /** @param {Group} group @returns {Node | false} */
    function branch(group) {
      const { name, resourceGroupId: id, environment } = group;
      const limits = [`${group.softMemoryLimit} memory`, `${group.hardConcurrencyLimit} running`, `${group.maxQueued} queued`, group.schedulingPolicy];
      const tools = mayEdit && h("div", "end", button("Add selector", "quiet", () => editSelector(group), `to ${name}`),
        button("Add subgroup", "quiet", () => editGroup(groups, { parent: id, environment }), `to ${name}`),
        button("Edit", "quiet", () => editGroup(groups, group), name), remove(name, `resourcegroup/delete/${id}`));
      return unshown.delete(group) && h("li", {},
        h("div", "bar", h("b", {}, name), group.parent === null && pill(environment ? "soft" : "bad", environment ?? "no environment"), h("small", {}, limits.filter(Boolean).join(" · ")), tools),
        h("ul", {}, selectors.filter((one) => one.resourceGroupId === id).map((one) => selectorRow(group, one)), groups.filter((one) => one.parent === id).map(branch)));
    }
    // The second pass shows any whose parent is missing, or in a cycle.
    const tree = h("ul", "tree", groups.filter((group) => group.parent === null).map(branch), groups.map(branch));
    return [
      card("Groups", mayEdit && button("Add group", "primary", () => editGroup(groups, {})), groups.length > 0 ? tree : h("p", "soft", "This schema has no resource group.")),
      card("Global properties", mayEdit && button("Add property", "", () => editProperty()), properties.length === 0 ? h("p", "soft", "None is set.") : table(properties, [
        ["Name", (one) => h("code", {}, one.name)],
        ["Value", (one) => one.value],
        ["", (one) => mayEdit && h("div", "end", button("Edit", "quiet", () => editProperty(one), one.name), remove(one.name, `globalproperty/delete/${encoded(one.name)}`))],
      ])),
    ];
  }, 5);
  const chooser = form([{ name: "schema", label: "Schema", hint: "Segue's own database" }], { schema }, search, h("button", {}, "Open"));
  chooser.classList.add("inline");
  return [heading("Resource groups", chooser), page.element];
}
