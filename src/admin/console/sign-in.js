import { call, get, post } from "./api.js";
import { h, messageOf } from "./dom.js";
import { form } from "./forms.js";

export const CALLBACK = "/oidc/callback";
/** @returns {Promise<{password: boolean, oidc: boolean}>} */
export const methods = () => get("/api/v1/session/methods");

/** Once somebody has signed in, the page that they were on is shown again. @param {string} [problem] */
export async function signInPage(problem) {
  const { password, oidc } = await methods();
  const fields = [
    { name: "name", label: "Name", required: true, autocomplete: "username" },
    { name: "password", label: "Password or token", type: "password", required: true, autocomplete: "current-password" },
  ];
  const byPassword = (/** @type {object} */ values) => post("/api/v1/session", values).then(() => location.reload());
  async function byProvider() {
    sessionStorage.returnTo = location.href;
    location.assign((await post("/api/v1/session/oidc", { again: Boolean(problem) })).url);
  }
  return h("section", "card narrow sign-in", h("h1", {}, "Sign in"),
    problem && h("p", { class: "problem", role: "alert" }, problem),
    oidc && form([], {}, byProvider, h("button", "primary", "Use single sign-on")),
    oidc && password && h("p", "soft", "or"),
    password && form(fields, {}, byPassword, h("button", oidc ? "" : "primary", "Sign in")),
    !password && !oidc && h("p", "soft", "This address is not in admin.allow_networks, and there is no other way to sign in."));
}

/** The provider has sent the browser back. */
export async function callbackPage() {
  const { code, state, error, error_description: description } = Object.fromEntries(new URLSearchParams(location.search));
  // This also takes the code out of the browser's history.
  history.replaceState(null, "", sessionStorage.returnTo ?? "/");
  if (!code) return signInPage(`The provider did not sign you in: ${description ?? error ?? "it gave no code"}`);
  return call("PUT", "/api/v1/session/oidc", { code, state }).then(() => location.reload(), (refusal) => signInPage(messageOf(refusal)));
}
