// Runs scenario.json with Node's trino-client or presto-client, and prints what it got.
// Neither client supports transactions.
//
// usage: scenario.cjs trino|presto URL SCENARIO

const { createHash, randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");

const [engine, url, scenarioFile] = process.argv.slice(2);
const scenario = require(scenarioFile);

// Each of these returns the statement's rows; with `cancel`, it cancels at the first row instead.
async function runOnTrino(sql, cancel) {
  const { Trino } = require("trino-client");
  const trino = Trino.create({ server: url, extraHeaders: { "X-Trino-User": "ann" } });
  let rows = [];
  for await (const page of await trino.query(sql)) {
    if (page.error) throw page.error;
    rows = rows.concat(page.data ?? []);
    if (cancel && rows.length > 0) return trino.cancel(page.id);
  }
  return rows;
}

function runOnPresto(sql, cancel) {
  const { Client } = require("presto-client");
  const { hostname, port } = new URL(url);
  const presto = new Client({ host: hostname, port, user: "ann", checkInterval: 1 });
  let rows = [];
  return new Promise((resolve, reject) => {
    presto.execute({
      query: sql,
      cancel: () => cancel && rows.length > 0,
      data: (_error, data) => (rows = rows.concat(data)),
      callback: (error) => (error && !cancel ? reject(error) : resolve(rows)),
    });
  });
}

const run = engine === "trino" ? runOnTrino : runOnPresto;

async function stateAfterCancel() {
  const mark = `m${randomUUID().replaceAll("-", "")}`;
  await run(scenario.endless.replace("MARK", mark), true);
  let state;
  for (let tries = 0; tries < 100 && state !== "FAILED"; tries++) {
    await sleep(100);
    [[state]] = await run(scenario.state.replace("MARK", mark));
  }
  return state;
}

async function main() {
  const values = await run(scenario.values);
  const error = await run(scenario.error).catch((failure) => failure.message);
  const rows = await run(scenario.large);
  const large = { rows: rows.length, digest: createHash("sha256").update(JSON.stringify(rows)).digest("hex") };
  console.log(JSON.stringify({ values, error, large, cancelled: await stateAfterCancel() }));
}

main().catch((error) => {
  console.error(error.message);
  process.exit(1);
});
