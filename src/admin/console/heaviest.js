import { get, withParameters } from "./api.js";
import { canceller } from "./cancel.js";
import { button, card, clip, count, duration, h, live, table } from "./dom.js";
import { askToBlock } from "./limits.js";

/** @typedef {{user: string, running: number, waiting: number, oldest: number?, queries: number, cpuMillis: number}} HeavyUser */

/** @param {import("./api.js").Session} session */
export function heaviest({ mayEdit }) {
  const { notice, cancel, report } = canceller(() => list.refresh());
  const list = live(async () => {
    /** @type {HeavyUser[]} */
    const users = await get("/api/v1/heaviest");
    /** @param {string} user @param {import("./dom.js").Content} content @param {string} [outcome] */
    const link = (user, content, outcome) => h("a", { href: withParameters("/queries", { user, outcome }) }, content);
    return users.length > 0 && card("Heaviest right now", h("small", {}, "what runs, and the last 5 minutes"), table(users, [
      ["User", ({ user }) => link(user, clip(user || "(none)")), "wide"],
      ["CPU time", (one) => duration(one.cpuMillis), "number"],
      ["Queries", (one) => count(Math.max(one.queries, one.running + one.waiting)), "number"],
      ["Running", ({ user, running }) => (running ? link(user, count(running), "running") : "–"), "number"],
      ["Waiting", ({ user, waiting }) => (waiting ? link(user, count(waiting), "waiting") : "–"), "number"],
      ["Oldest", ({ oldest }) => duration(oldest && Math.max(0, Date.now() - oldest)), "number"],
      ["", ({ user, oldest }) => mayEdit && user && h("div", "end", oldest && cancel("Cancel all", `every running or waiting query of ${user}`, { user }, `of ${user}`),
        button("Block", "quiet", () => askToBlock({ user }, (added) => report(added, `${user} is blocked. `)), user))],
    ]));
  }, 3);
  return h("div", "stack", notice, list.element);
}
