import { Refusal, call, get } from "./api.js";
import { cachePage } from "./cache.js";
import { changesPage } from "./changes.js";
import { button, fill, h, messageOf } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { limitsPage } from "./limits.js";
import { queriesPage, shadowsPage } from "./queries.js";
import { queryPage } from "./query.js";
import { resourceGroupsPage } from "./resource-groups.js";
import { rolloutsPage } from "./rollouts.js";
import { routingPage } from "./routing.js";
import { CALLBACK, callbackPage, methods, signInPage } from "./sign-in.js";
import { usagePage } from "./usage.js";

/** @type {Record<string, (session: import("./api.js").Session) => Node[]>} */
const PAGES = { "": fleetPage, queries: queriesPage, usage: usagePage, limits: limitsPage, cache: cachePage, "resource-groups": resourceGroupsPage, routing: routingPage, rollouts: rolloutsPage, shadows: shadowsPage, changes: changesPage };
/** Those that the role user has. */
const OWN_PAGES = ["queries", "usage"];
const [, section, id] = location.pathname.split("/");
const root = document.documentElement;
/** @param {string} name @param {import("./dom.js").Content[]} content */
const show = (name, ...content) => fill(document.getElementById(name) ?? document.body, {}, content);

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
}

/** @param {import("./api.js").Session} session */
async function showPage(session) {
  const isUser = session.role === "user";
  if (isUser && !OWN_PAGES.includes(section)) return location.replace("/queries");
  for (const link of document.querySelectorAll("nav a")) if (isUser && !OWN_PAGES.includes(link.getAttribute("href")?.slice(1) ?? "")) link.remove();
  show("main", id ? queryPage(session, decodeURIComponent(id)) : PAGES[section](session));
  const signOut = () => call("DELETE", "/api/v1/session").then(() => location.reload());
  // A network may give a lesser role than its user has.
  const maySignIn = !session.signedIn && Object.values(await methods()).includes(true);
  show("account", h("small", {}, session.name, !session.mayEdit && ` (${session.role})`), session.signedIn && button("Sign out", "quiet", signOut),
    maySignIn && button("Sign in", "quiet", async () => document.getElementById("main")?.replaceChildren(await signInPage())));
}

async function start() {
  if (location.pathname === CALLBACK) return show("main", (await callbackPage()) ?? null);
  const session = await get("/api/v1/session").catch((error) => (error instanceof Refusal && error.status === 401 ? null : Promise.reject(error)));
  if (session) return showPage(session);
  show("main", await signInPage());
  document.querySelector("input")?.focus();
}

if (localStorage.theme) root.dataset.theme = localStorage.theme;
const current = document.querySelector(`nav a[href="/${section}"]`);
current?.setAttribute("aria-current", "page");
document.title = `${current?.textContent ?? "Sign in"} · Segue`;
show("account", button("Theme", "quiet", switchTheme));
await start().catch((error) => show("main", h("p", "problem", messageOf(error))));
