import { button, h, messageOf } from "./dom.js";

/**
 * @typedef {{name: string, label: string, hint?: string, type?: string, options?: [string, string][], required?: boolean,
 *   readonly?: boolean, whole?: boolean, autocomplete?: string}} Field
 * @typedef {Record<string, string | null>} Values
 */

let fieldsMade = 0;

/** Such as "User group pattern" for userGroupRegex. @param {string} name */
export const labelOf = (name) => (name[0].toUpperCase() + name.slice(1).replace(/Regex$/, "Pattern").replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`))
  .replaceAll("_", " ").replace(/\b(cpu|url|jmx)\b/gi, (word) => word.toUpperCase());

/** @param {Field} field @param {unknown} value */
function field({ name, label, hint, type, options, required, readonly, whole, autocomplete = "off" }, value) {
  const id = `field${fieldsMade++}`;
  const shared = { id, name, required, readonly, autocomplete, placeholder: hint, spellcheck: "false", "aria-describedby": `${id}-fault` };
  const current = String(value ?? "");
  // Saving must not change a stored value just because it is not among the options.
  const choices = options && (current && !options.some(([key]) => key === current) ? [...options, [current, current]] : options);
  const control = choices
    ? h("select", shared, choices.map(([key, text]) => h("option", { value: key, selected: key === current }, text)))
    : type === "lines"
      ? h("textarea", { ...shared, rows: 4 }, current)
      : h("input", { ...shared, type, value: current });
  return h("div", whole ? "field whole" : "field", h("label", { for: id }, label), control, h("span", { class: "fault", id: `${id}-fault` }));
}

/**
 * An empty field is null. An error that names a field is shown beside it.
 * @param {Field[]} fields @param {object} initial @param {(values: Values) => unknown} save @param {Node[]} buttons
 */
export function form(fields, initial, save, ...buttons) {
  const [problem, known] = [h("p", { class: "problem", role: "alert" }), new Map(Object.entries(initial))];
  const controls = fields.length > 0 && h("div", "fields", fields.map((one) => field(one, known.get(one.name))));
  const element = h("form", { submit }, controls, problem, h("div", "end", buttons));
  /** Each goes beside its field, with the form's own names for fields. @param {string} message */
  function showRefusals(message) {
    const labelled = (/** @type {string} */ text) => text.replace(/\b[a-z]+[A-Z]\w+/g, (name) => fields.find((one) => one.name === name)?.label.toLowerCase() ?? name);
    const others = message.split(/; (?=[\w.]+: )/).filter((refusal) => {
      const [, name = "", cause] = refusal.match(/^(?:update\.)?([\w.]+): (.*)/s) ?? [];
      const control = element.elements.namedItem(name);
      if (!(control instanceof HTMLElement && control.nextElementSibling)) return true;
      if (!element.querySelector("[aria-invalid]")) control.focus();
      control.setAttribute("aria-invalid", "true");
      control.nextElementSibling.append(h("p", {}, labelled(cause)));
    });
    problem.textContent = labelled(others.join("\n"));
  }
  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    element.querySelectorAll(".fault, .problem").forEach((one) => (one.textContent = ""));
    element.querySelectorAll("[aria-invalid]").forEach((one) => one.removeAttribute("aria-invalid"));
    try {
      await save(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value) || null])));
    } catch (error) {
      showRefusals(messageOf(error));
    }
    element.ariaBusy = null;
  }
  return element;
}

/**
 * @param {{title: string, action: string, text?: string, fields?: Field[], initial?: object, kind?: string}} about
 * @param {(values: Values) => Promise<unknown>} save
 */
export function ask({ title, action, text, fields = [], initial = {}, kind = "primary" }, save) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { class: fields.length > 16 && "large", "aria-labelledby": "dialog-title", close: () => dialog.remove() }, h("h2", { id: "dialog-title" }, title));
  const saveAndClose = async (/** @type {Values} */ values) => {
    await save(values);
    dialog.close();
  };
  const body = form(fields, initial, saveAndClose, button("Go back", "", () => dialog.close()), h("button", kind, action));
  if (text) body.prepend(h("p", {}, text));
  dialog.append(body);
  document.body.append(dialog);
  dialog.showModal();
}

/** The keyboard starts on "Go back". @param {string} title @param {string} text @param {string} action @param {() => Promise<unknown>} act */
export const confirm = (title, text, action, act) => ask({ title, text, action, kind: "danger" }, act);

/** Keeps a search in the URL. @param {Values} values */
export function search(values) {
  location.search = String(new URLSearchParams(Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : []))));
}
