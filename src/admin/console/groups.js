// Editing and pausing a group.

import { encoded, patch, post } from "./api.js";
import { button } from "./dom.js";
import { ask } from "./forms.js";

/**
 * @typedef {{name: string, balancer: string, isDefault: boolean, running: number, waiting: number, pause: {refuse: string?}?, version: number,
 *   settings: {key: string, value: string?, from: string}[]}} Group
 */

/** @param {Group} group @param {() => unknown} refresh */
export function groupTools({ name, pause, settings, version }, refresh) {
  const path = `/api/v1/groups/${encoded(name)}`;
  function edit() {
    const fields = settings.map(({ key, value, from }) =>
      ({ name: key, label: from === "file" ? `${key} (in the file)` : key, readonly: from === "file", hint: from === "default" ? (value ?? "none") : "the default" }));
    const initial = Object.fromEntries(settings.filter(({ from }) => from !== "default").map(({ key, value, from }) => [key, value ?? (from === "file" ? "" : "none")]));
    ask({ title: `Settings of ${name}`, text: "An empty field has its default.", action: "Save", fields, initial }, (values) => {
      const changed = Object.entries(values).filter(([key, value]) => value !== (initial[key] || null));
      return patch(path, { ...Object.fromEntries(changed), version }).finally(refresh);
    });
  }
  const stop = () => ask({
    title: `Pause ${name}?`, text: "Its running queries go on. New ones wait, and do not fall back to another group.", action: "Pause", kind: "danger",
    fields: [{ name: "refuse", label: "Refuse them instead, with this message", whole: true }],
  }, (values) => post(`${path}/pause`, values).finally(refresh));
  const resume = () => ask({ title: `Resume ${name}?`, text: "Its queries will run again.", action: "Resume" }, () => post(`${path}/resume`).finally(refresh));
  return [button("Settings", "quiet", edit, `of ${name}`), pause ? button("Resume", "quiet", resume, name) : button("Pause", "quiet", stop, name)];
}
