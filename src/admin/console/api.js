// The admin API, and the shapes of its answers.

/**
 * @typedef {{name: string, role: "admin" | "viewer" | "user", mayEdit: boolean, seeSql: boolean, signedIn: boolean}} Session
 * @typedef {{name: string, url: string, externalUrl: string?, group: string, weight: number, active: boolean,
 *   health: string, healthDetail: string, ejected: boolean, engine: string?, version: string?, running: number?,
 *   queued: number?, workers: number?, declaredIn: string?, onDemand: {phase: string, since: number, asleepMillis: number}?}} Backend
 * @typedef {{id: string, began: number, group: string, backend: string, failure: string?, waitedMillis: number?}} Attempt
 * @typedef {{millis: number, backend: string, group: string, outcome: string, errorName: string?, rows: number?,
 *   cpuMillis: number?, verdict: string?, detail: string?, controlMillis: number?, controlCpuMillis: number?}} Shadow
 * @typedef {{id: string, created: number, ended: number?, outcome: string?, errorName: string?, user: string?,
 *   source: string?, clientTags: string[], catalog: string?, schema: string?, group: string?, backend: string?,
 *   reason: string?, sql: string?, fingerprint: string?, reachedCluster: boolean, masked: boolean, truncated: boolean,
 *   attempts: Attempt[], shadow: Shadow?, errorMessage: string?, errorLocation: {line: number, column: number}?, refusedBy: string?,
 *   rules: string[], tables: string[], waitedMillis: number?, waitedFor: string?, queuedMillis: number?, runningMillis: number?,
 *   cpuMillis: number?, processedRows: number?, processedBytes: number?, peakMemoryBytes: number?, deliveredBytes: number?,
 *   login: string?, cached: boolean, cachedFrom: string?, savedCpuMillis: number?, sessionProperties: Record<string, string>, preparedStatements: Record<string, string>}} Query
 * @typedef {{key: string?, queries: number, failed: number, cancelled: number, waitedMillis: number, queuedMillis: number,
 *   runningMillis: number, cpuMillis: number, processedRows: number, processedBytes: number, deliveredBytes: number,
 *   cached: number, savedCpuMillis: number, p50Millis: number?, p90Millis: number?, p99Millis: number?}} Usage
 */

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, path, body) {
  const reply = await fetch(path, {
    method,
    // Another instance behind this address may have taken the last edit.
    headers: { "X-Requested-With": "console", ...(/^\/api\/v1\/(backends|groups|quotas|blocks|rules|rollouts)/.test(path) && { "Cache-Control": "no-cache" }) },
    signal: AbortSignal.timeout(method === "GET" ? 12e3 : 40e3),
    body: typeof body === "string" ? body : JSON.stringify(body),
  }).catch(() => Promise.reject(new Refusal(0, "Segue is not answering.")));
  const answer = await reply.json().catch(() => null);
  if (reply.status === 401 && !path.startsWith("/api/v1/session")) location.reload();
  if (!reply.ok) throw new Refusal(reply.status, answer?.message ?? reply.statusText);
  return answer;
}

/** @param {string} path */
export const get = (path) => call("GET", path);
/** @param {string} path @param {unknown} [body] */
export const post = (path, body) => call("POST", path, body);
/** @param {string} path @param {unknown} body */
export const patch = (path, body) => call("PATCH", path, body);
export const encoded = encodeURIComponent;

/** A path with those of the parameters that are set. @param {string} path @param {Record<string, string | number | null | undefined>} parameters */
export function withParameters(path, parameters) {
  const set = Object.entries(parameters).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return `${path}?${new URLSearchParams(set)}`;
}
