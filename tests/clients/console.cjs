// Uses the console in Chromium, as an admin and then as a viewer.
//
// usage: console.cjs CHROMIUM ADMIN_URL[,ADMIN_URL] QUERY_URL BACKEND_URL [RULE_FILE]
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { chromium } = require("playwright-core");
const { balance } = require("./browser.cjs");

const [executablePath, instances, gateway, backendUrl, ruleFile] = process.argv.slice(2);
const HOSTILE = `<img src=x onerror=alert(1)>"'&/?#`;
let admin, page;

const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const confirm = (name) => press(name, page.getByRole("dialog"));
const sees = (text) => page.getByText(text).first().waitFor();
const open = (path) => page.goto(admin + path);

async function fill(values, within = page) {
  for (const [label, value] of Object.entries(values)) await within.getByLabel(label, { exact: true }).fill(value);
}

async function save(values) {
  await fill(values, page.getByRole("dialog"));
  await confirm("Save");
}

async function saved(values) {
  await save(values);
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

async function refused(label, value, cause) {
  await save({ [label]: value });
  const field = page.locator(".field", { has: page.getByLabel(label, { exact: true }) });
  await field.locator(".fault", { hasText: cause }).waitFor();
}

async function submit(user, sql) {
  const reply = await globalThis.fetch(`${gateway}/v1/statement`, { method: "POST", body: sql, headers: { "X-Trino-User": user } });
  return reply.json();
}

async function finish(query) {
  while (query.nextUri) query = await (await globalThis.fetch(query.nextUri)).json();
  return query.error?.errorName;
}

async function signIn(name) {
  await fill({ Name: name, "Password or token": "wrong" });
  await page.keyboard.press("Enter");
  await sees("The name or the password is wrong.");
  await fill({ "Password or token": "hunter2" });
  await page.keyboard.press("Enter");
  await sees("Sign out");
}

async function fleet() {
  await press("Add the first backend");
  await fill({ Name: HOSTILE });
  await refused("Coordinator's URL", "ftp://x", "expected");
  await saved({ "Coordinator's URL": backendUrl });
  await sees("Trino 434");
  await press(`Edit ${HOSTILE}`);
  await saved({ Weight: "7", "URL for links": "https://links.example" });
  await page.getByRole("cell", { name: "7", exact: true }).waitFor();
  await page.getByRole("img", { name: "Latency" }).waitFor();

  // A selection neither stops the updates nor is lost to them.
  await page.locator(".backends td b").selectText();
  await page.request.post(`${admin}/gateway/backend/modify/update`, { data: { name: HOSTILE, proxyTo: backendUrl, weight: 0 } });
  await sees("0 of 1 usable");
  assert.equal(await page.evaluate(() => String(globalThis.getSelection())), HOSTILE);
  await press(`Edit ${HOSTILE}`);
  await saved({ Weight: "" });
  await sees("1 of 1 usable");

  // A second admin saves first. The first one's form stays as it is, and its save changes nothing.
  await press(`Edit ${HOSTILE}`);
  await fill({ Weight: "5" });
  const first = page;
  page = await first.context().newPage();
  await open("/");
  await press(`Edit ${HOSTILE}`);
  await saved({ Weight: "6" });
  await page.close();
  page = first;
  await page.getByRole("cell", { name: "6", exact: true }).waitFor({ state: "attached" });
  await confirm("Save");
  await sees("weight has changed since you read it");
  assert.equal(await page.getByLabel("Weight").inputValue(), "5");
  await page.keyboard.press("Escape");

  await page.route("**/api/v1/groups", () => {});
  await sees("This is how things stood at");
  await page.unroute("**/api/v1/groups");
  await page.locator(".stale").waitFor({ state: "detached" });

  const running = await submit(HOSTILE, `SELECT '${HOSTILE}' </pre><script>alert(2)</script>`);
  await page.getByRole("button", { name: `Drain ${HOSTILE}` }).focus();
  await page.keyboard.press("Enter");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await sees("queries whose clients have not finished: 1");
  const waiting = await submit("wanda", "SELECT 'waited'");
  await sees("1 waiting");
  await finish(running);
  await sees("safe to stop");
  assert.equal(await page.evaluate(() => document.activeElement.ariaLabel), `Activate ${HOSTILE}`);
  await press(`Activate ${HOSTILE}`);
  await confirm("Activate");
  await finish(waiting);
}

async function queries() {
  await open("/queries");
  await fill({ User: HOSTILE, "SQL contains": "<script>", From: "2020-01-01T00:00" });
  await press("Search");
  await page.waitForURL(/user=/);
  await page.reload();
  assert.equal(await page.getByLabel("User").inputValue(), HOSTILE);
  await sees("</pre><script>alert(2)</script>");
  assert.equal(await page.locator("tbody tr").count(), 1);
  await page.locator("tbody a").click();
  await sees("the default group; least_loaded");
  assert.match(await page.getByText("Open on").getAttribute("href"), /^https:\/\/links.example\/ui\/query.html\?2026/);
  const minute = await page.locator("dd time").evaluate((time) => {
    const date = new Date(time.dateTime);
    return new Date(date - date.getTimezoneOffset() * 60e3).toISOString().slice(0, 16);
  });
  await open("/queries/?utm_source=mail");
  await fill({ User: `${HOSTILE} `, From: minute, To: minute });
  await press("Search");
  await page.waitForURL(/to=/);
  await sees("</pre><script>alert(2)</script>");
  assert.equal(await page.getByLabel("To", { exact: true }).inputValue(), minute);
  await open("/queries?user=wanda&utm_source=mail");
  await page.locator("tbody a").click();
  await sees("Attempts");
  await page.locator(".timeline", { hasText: "Waiting in Segue" }).getByText("group 'adhoc'").waitFor();

  const statements = [["a", "SELECT 1"], ["b", "SELECT x"], ["b", "SELECT y"], ["c", "SELECT z + 1"], ["d", "select z + 2"], ["e", "SELECT e"]];
  const running = [];
  for (const [user, sql] of statements) running.push(await submit(user, sql));
  for (const [at, action, count] of [[0, "Cancel query", 1], [1, "Cancel all of this user", 2], [3, "Cancel all like it", 2]]) {
    await open(`/queries?id=${running[at].id}`);
    await page.locator("tbody a").click();
    await press(action);
    await confirm(action);
    await sees(`Queries cancelled: ${count}`);
  }
  assert.deepEqual(await Promise.all(running.map(finish)), [...Array(5).fill("USER_CANCELED"), undefined]);
}

async function usage() {
  await finish(await submit("heavy", "SELECT * FROM hive.web.clicks -- cpu=45000"));
  await finish(await submit("heavy", "SELECT oops -- fails=1"));
  await finish(await submit("robot", "SELECT 1"));
  const running = await submit("heavy", "SELECT 2");
  await open("/");
  await page.getByRole("row", { name: /^heavy 90 s 3 1/ }).waitFor();
  await press("Cancel all of heavy");
  await confirm("Cancel all");
  await sees("Queries cancelled: 1");
  assert.equal(await finish(running), "USER_CANCELED");

  await open("/usage?days=1&by=nonsense");
  await page.getByRole("row", { name: /^heavy/ }).getByRole("link", { name: "1", exact: true }).click();
  await page.waitForURL(/user=heavy&outcome=failed/);
  await page.locator("tbody a").click();
  await sees("line 1:8: Cannot read SELECT oops");
  assert.equal(await page.locator("mark").innerText(), "oops");
  await open("/usage?by=fingerprint");
  await sees("SELECT * FROM hive.web.clicks");
  await page.getByRole("link", { name: "table" }).click();
  await page.getByRole("link", { name: "hive.web.clicks" }).click();
  await page.locator("tbody a").click();
  await page.locator(".tiles", { hasText: "90 s" }).waitFor();
  await open("/queries?user=ROBOT");
  await page.locator("tbody a").click();
  await sees("Refused by the rule robots go nowhere");
}

async function limits() {
  await open("/");
  await press("Settings of adhoc");
  await refused("max_running", "lots", "expected a whole number");
  await saved({ max_running: "40", queue_timeout: "5m" });
  await press("Settings of adhoc");
  assert.equal(await page.getByLabel("shadow.group (in the file)").isEditable(), false);
  await saved({ max_running: "" });
  await press("Pause adhoc");
  await fill({ "Refuse them instead, with this message": HOSTILE });
  await confirm("Pause");
  await sees("It is paused, and refuses queries");
  await press("Resume adhoc");
  await confirm("Resume");
  await press("Block heavy");
  await confirm("Block");
  await sees("heavy is blocked");
  assert.equal(await finish(await submit("heavy", "SELECT 1")), "QUERY_REJECTED");
  await press("Reload files");
  await confirm("Reload");
  await sees(/Instances reloaded: (\d) of \1/);

  await open("/limits");
  await page.getByRole("row", { name: /^user heavy/ }).getByRole("button").click();
  await confirm("Lift");
  await sees("Nothing is blocked.");
  await press("Add quota");
  await fill({ Name: HOSTILE, User: "heavy" });
  await refused("Rate", "often", "such as 10/m");
  await saved({ Rate: "10/m", "CPU time": "10h/d" });
  await page.getByRole("row", { name: /10\/m .* of 10h\/d/ }).waitFor();
  await press(`Edit ${HOSTILE}`);
  await page.request.patch(`${admin}/api/v1/quotas/${encodeURIComponent(HOSTILE)}`, { data: { priority: 3 } });
  await save({ "Running at once": "2" });
  await sees("has changed since you read it");
  await page.keyboard.press("Escape");
}

async function ruleEditor() {
  const rule = (condition) => `---\nname: no heavy\ncondition: '${condition}'\nactions: ['result.put("refuse", "later")']\n`;
  const heavy = 'request.getHeader("X-Trino-User") == "heavy"';
  await open("/routing");
  await press("Edit rules");
  await page.getByLabel("Rules", { exact: true }).fill(rule("request.nonsense()"));
  await confirm("Check");
  assert.equal(await page.locator(".editor mark").innerText(), "3\n");
  await page.keyboard.press("Escape");
  await page.getByLabel("Rules", { exact: true }).fill(rule(heavy));
  await confirm("Check");
  await page.getByRole("row", { name: /^heavy \d adhoc refused: later$/ }).waitFor();
  await confirm("Save");
  await sees("version 2 · ");
  await press("Restore version 1");
  await confirm("Restore");
  await sees("version 1 · ");
}

async function resourceGroups() {
  await open("/resource-groups");
  await fill({ Schema: "other" });
  await press("Open");
  await page.waitForURL(/schema=other/);
  const limits = { "Hard concurrency limit": "10", "Most queued": "100" };
  await press("Add group");
  await fill({ Name: "global", Environment: "test", ...limits });
  await refused("Soft memory limit", "lots", "lots");
  await save({ "Soft CPU limit": "soon" });
  await page.locator(".fault", { hasText: "soon" }).waitFor();
  assert.equal(await page.locator("[aria-invalid]").count(), 2);
  await saved({ "Soft memory limit": "80%", "Soft CPU limit": "" });
  await press("Add subgroup to global");
  await saved({ Name: "<b>etl", "Soft memory limit": "10GB", ...limits });
  await press("Add selector to <b>etl");
  await saved({ Priority: "5", "User pattern": "svc_.*" });
  await press("Edit selector 5 of <b>etl");
  await refused("User pattern", "(", /./);
  await saved({ "User pattern": "bot_.*" });
  await page.locator(".tree li li li", { hasText: "bot_.*" }).waitFor();
  await press("Edit global");
  await saved({ "Soft concurrency limit": "7" });
  await press("Edit global");
  await saved({ "Most queued": "77" });
  await sees("77 queued");
  const groups = `${admin}/trino/resourcegroup`;
  const [{ resourceGroupId, softConcurrencyLimit }] = await (await page.request.get(`${groups}/read?useSchema=other`)).json();
  assert.equal(softConcurrencyLimit, 7);
  await press("Edit global");
  await page.request.post(`${groups}/update?useSchema=other`, { data: { resourceGroupId, maxQueued: 78 } });
  await save({ "Most queued": "79" });
  await page.getByRole("dialog").getByRole("alert").getByText(/changed/).waitFor();
  await page.keyboard.press("Escape");
  await press("Add property");
  await saved({ Value: "1h" });
  await press("Delete global");
  await confirm("Delete");
  await page.getByRole("dialog").getByRole("alert").waitFor();
  await page.keyboard.press("Escape");
  await press("Delete selector 5 of <b>etl");
  await confirm("Delete");
  await confirm("Do it anyway");
  await page.getByText("bot_.*").waitFor({ state: "detached" });
  await open("/resource-groups");
  await sees("This schema has no resource group.");
}

async function routingAndRecords() {
  await open("/routing");
  await page.getByRole("row", { name: /^robots go nowhere.* == "robot" result.put.* 1$/ }).waitFor();
  await sees("source: dbt.*");
  await fill({ SQL: "SELECT * FROM t", User: "ann", "Headers, one on each line": "X-Trino-Catalog: hive\nX-Trino-Schema: web" });
  await press("Explain");
  await sees(`goes to ${HOSTILE}`);
  await sees("hive.web.t");
  if (ruleFile) {
    fs.writeFileSync(ruleFile, "name: [");
    await sees("The file as it stands is not in force.");
  } else await ruleEditor();
  await open("/shadows");
  await page.locator("tbody tr .pill", { hasText: /^match$/ }).first().waitFor();
  await open("/rollouts");
  await press("Start a rollout");
  await fill({ "New backend's name": "<b>next</b>", "New coordinator's URL": "http://127.0.0.1:1", Steps: "50,5" });
  await page.getByRole("button", { name: "Start", exact: true }).click();
  await sees("expected shadow and then rising percentages");
  await fill({ Steps: "" });
  await page.getByRole("button", { name: "Start", exact: true }).click();
  await sees("Waiting for <b>next</b>, which is down");
  await page.getByRole("button", { name: /^Abort / }).click();
  await page.getByRole("button", { name: "Abort", exact: true }).click();
  await sees("Undone: <b>next</b> gets no queries");
  await open("/changes");
  await sees("Cancelled the queries of heavy");
  await fill({ Find: "GLOBAL IN OTHER" });
  await press("Search");
  await page.waitForURL(/text=/);
  await sees("Max queued 100 → 77");
  assert.equal(await page.getByText("Cancelled").count(), 0);
  for (const path of ["/viewgateway", "/entity"]) assert.equal((await open(path)).url(), `${admin}/`);
}

async function looks() {
  const background = () => page.evaluate(() => globalThis.getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await press("Theme");
  await page.reload();
  await sees("Trino 434");
  assert.notEqual(await background(), light);
  await page.setViewportSize({ width: 360, height: 700 });
  for (const path of ["/", "/queries", "/usage", "/limits", "/resource-groups?schema=other", "/routing", "/rollouts", "/shadows", "/changes"]) {
    await open(path);
    await page.locator(".stack .card").first().waitFor();
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= 360), path);
  }
}

async function viewer() {
  await press("Sign out");
  await signIn("vic");
  const running = await submit("ann", "SELECT 'private'");
  for (const [path, text] of [["/", "Trino 434"], ["/limits", "10h/d"], ["/routing", "robots"], ["/resource-groups?schema=other", "global"], [`/queries/${running.id}`, "You may not see SQL."]]) {
    await open(path);
    await sees(text);
    assert.equal(await page.locator("main").getByRole("button", { name: /^(Add|Edit|Delete|Drain|Cancel|Block|Pause|Settings|Reload|Restore)/ }).count(), 0);
  }
  assert.equal(await page.evaluate(async (id) => (await globalThis.fetch("/api/v1/cancel", { method: "POST", body: JSON.stringify({ id }) })).status, running.id), 403);
  await press("Sign out");
  await signIn("ann");
  await open("/");
  await press(`Delete ${HOSTILE}`);
  await confirm("Delete");
  await press("Delete <b>next</b>");
  await confirm("Delete");
  await sees("No backend yet");
}

async function main() {
  const browser = await chromium.launch({ executablePath });
  const trouble = [];
  try {
    admin = await balance(instances.split(","));
    page = await (await browser.newContext()).newPage();
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => trouble.push(error.message));
    page.on("dialog", (dialog) => trouble.push(`a script ran: ${dialog.message()}`));
    page.on("request", (request) => (request.url().startsWith(admin) && !request.url().endsWith("/x")) || trouble.push(request.url()));
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && trouble.push(message.text()));
    assert.match((await open("/")).headers()["content-security-policy"], /^default-src 'none'; script-src 'self';/);
    await signIn("ann");
    for (const flow of [fleet, queries, usage, limits, resourceGroups, routingAndRecords, looks, viewer]) await flow();
  } finally {
    console.error(trouble, await page?.locator("body").innerText());
    await browser.close();
  }
  assert.deepEqual(trouble, []);
  console.log("every flow ended");
}

main();
