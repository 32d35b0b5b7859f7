import { Refusal, call, get, post } from "./api.js";
import { changesPage } from "./changes.js";
import { button, fill, h, messageOf } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { form } from "./forms.js";
import { limitsPage } from "./limits.js";
import { queriesPage, shadowsPage } from "./queries.js";
import { queryPage } from "./query.js";
import { resourceGroupsPage } from "./resource-groups.js";
import { routingPage } from "./routing.js";
import { usagePage } from "./usage.js";

/** @type {Record<string, (session: import("./api.js").Session) => Node[]>} */
const PAGES = { "": fleetPage, queries: queriesPage, usage: usagePage, limits: limitsPage, "resource-groups": resourceGroupsPage, routing: routingPage, shadows: shadowsPage, changes: changesPage };
const [, section, id] = location.pathname.split("/");
const root = document.documentElement;
/** @param {string} name @param {import("./dom.js").Content[]} content */
const show = (name, ...content) => fill(document.getElementById(name) ?? document.body, {}, content);

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
}

function signInPage() {
  const fields = [
    { name: "name", label: "Name", required: true, autocomplete: "username" },
    { name: "password", label: "Password or token", type: "password", required: true, autocomplete: "current-password" },
  ];
  const signIn = (/** @type {object} */ values) => post("/api/v1/session", values).then(() => location.reload());
  return h("section", "card narrow", h("h1", {}, "Sign in"), form(fields, {}, signIn, h("button", "primary", "Sign in")));
}

if (localStorage.theme) root.dataset.theme = localStorage.theme;
const current = document.querySelector(`nav a[href="/${section}"]`);
current?.setAttribute("aria-current", "page");
document.title = `${current?.textContent} · Segue`;
show("account", button("Theme", "quiet", switchTheme));
try {
  /** @type {import("./api.js").Session} */
  const session = await get("/api/v1/session");
  const signOut = () => call("DELETE", "/api/v1/session").then(() => location.reload());
  show("account", h("small", {}, session.name, !session.mayEdit && " (viewer)"), session.signedIn && button("Sign out", "quiet", signOut));
  show("main", id ? queryPage(session, decodeURIComponent(id)) : PAGES[section](session));
} catch (error) {
  show("main", error instanceof Refusal && error.status === 401 ? signInPage() : h("p", "problem", messageOf(error)));
  document.querySelector("input")?.focus();
}
