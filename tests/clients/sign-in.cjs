// Signs in to the console in Chromium, through a real OIDC provider and through LDAP.
//
// usage: sign-in.cjs CHROMIUM ADMIN_URL,ADMIN_URL QUERY_URL ISSUER
const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");
const { balance } = require("./browser.cjs");

const [executablePath, instances, gateway, issuer] = process.argv.slice(2);
const GROUPS = { ann: ["platform"], bob: ["analysts"] };
let admin, browser, page;

const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const sees = (text) => page.getByText(text).first().waitFor();

async function startProvider() {
  const { Provider } = await import(require.resolve("oidc-provider"));
  const client = { client_id: "segue", client_secret: "s3cret+/ :", redirect_uris: [`${admin}/oidc/callback`], grant_types: ["authorization_code", "client_credentials"] };
  const forScripts = { enabled: true, getResourceServerInfo: () => ({ scope: "", audience: "https://segue.example", accessTokenFormat: "jwt" }) };
  const provider = new Provider(issuer, {
    clients: [client],
    pkce: { required: () => true },
    claims: { openid: ["sub"], profile: ["groups"] },
    features: { clientCredentials: { enabled: true }, resourceIndicators: forScripts },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: GROUPS[sub] ?? [] }) }),
  });
  return provider.listen(new URL(issuer).port, "127.0.0.1");
}

/** The network makes everybody a viewer until they sign in. */
async function arrive(path) {
  page = await (await browser.newContext()).newPage();
  page.setDefaultTimeout(60_000);
  // The provider's own page asks for a font.
  await page.route((url) => url.protocol === "https:", (route) => route.abort());
  await page.goto(admin + path);
  await sees("(viewer)");
  await press("Sign in");
}

async function byProvider(name, path = "/") {
  await arrive(path);
  await press("Use single sign-on");
  await page.locator("[name=login]").fill(name);
  await page.locator("[name=password]").fill("any");
  await press("Sign-in");
  await press("Continue");
}

async function byPassword(name, password) {
  await page.getByLabel("Name", { exact: true }).fill(name);
  await page.getByLabel("Password or token").fill(password);
  await page.keyboard.press("Enter");
}

const signedInOn = (cookie) => Promise.all(instances.split(",").map(async (url) =>
  (await (await globalThis.fetch(`${url}/api/v1/session`, { headers: { cookie } })).json()).signedIn));

async function anAdminSignsInAndOutEverywhere() {
  await byProvider("ann", "/queries?user=bob");
  await sees("Sign out");
  assert.equal(page.url(), `${admin}/queries?user=bob`);
  const [session, ...others] = (await page.context().cookies()).filter(({ name }) => name.startsWith("segue-"));
  assert.deepEqual([session.name, session.httpOnly, others], ["segue-session", true, []]);
  const cookie = `segue-session=${session.value}`;
  assert.deepEqual(await signedInOn(cookie), [true, true]);
  await press("Sign out");
  await sees("(viewer)");
  while ((await signedInOn(cookie)).includes(true)) await page.waitForTimeout(100);
}

async function aUserHasOnlyTheirOwnQueries() {
  for (const user of ["bob", "ann"]) {
    await globalThis.fetch(`${gateway}/v1/statement`, { method: "POST", body: `SELECT 'of ${user}'`, headers: { "X-Trino-User": user } });
  }
  await byProvider("bob");
  await sees("of bob");
  assert.deepEqual(await page.locator("nav a").allInnerTexts(), ["Queries", "Usage"]);
  assert.doesNotMatch(await page.locator("main").innerText(), /of ann/);
  await page.getByText("of bob").click();
  await press("Cancel query");
  await press("Cancel query", page.getByRole("dialog"));
  await sees("Queries cancelled: 1");
  await page.goto(`${admin}/usage`);
  await page.getByText("No query has ended").or(page.getByText("Download CSV")).waitFor();
}

async function strangersAreRefused() {
  await byProvider("eve");
  await sees("eve has no role in Segue.");
  await page.goto(`${admin}/oidc/callback?code=stolen&state=other`);
  await sees("This browser did not begin that sign-in");
}

async function aScriptBringsAToken() {
  const body = new globalThis.URLSearchParams({ grant_type: "client_credentials", resource: "https://segue.example", client_id: "segue", client_secret: "s3cret+/ :" });
  const { access_token: token } = await (await globalThis.fetch(`${issuer}/token`, { method: "POST", body })).json();
  const session = await (await globalThis.fetch(`${admin}/api/v1/session`, { headers: { authorization: `Bearer ${token}` } })).json();
  assert.deepEqual([session.name, session.role], ["segue", "admin"]);
}

async function otherWaysWorkWithoutTheProvider() {
  await arrive("/");
  await byPassword("ann", "wrong");
  await sees("The name or the password is wrong.");
  await byPassword("ANN", "ann's password");
  await sees("Add backend");
}

async function main() {
  admin = await balance(instances.split(","));
  const provider = await startProvider();
  browser = await chromium.launch({ executablePath });
  try {
    for (const flow of [anAdminSignsInAndOutEverywhere, aUserHasOnlyTheirOwnQueries, strangersAreRefused, aScriptBringsAToken]) await flow();
    provider.close().closeAllConnections();
    await otherWaysWorkWithoutTheProvider();
  } finally {
    console.error(page?.url(), await page?.locator("body").innerText());
    await browser.close();
    provider.close().closeAllConnections();
  }
  console.log("every flow ended");
}

main();
