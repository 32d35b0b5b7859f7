import { get, post } from "./api.js";
import { button, card, h, live, pill, table } from "./dom.js";
import { ask } from "./forms.js";

/** @typedef {{name: string, state: string, version: string?, files: string?, filesDiffer: boolean, lastReload: {isApplied: boolean, message: string}?}} Instance */

/** @param {import("./api.js").Session} session */
export function instances({ mayEdit }) {
  const notice = h("p", { class: "notice", role: "status" });
  const reload = () => ask({ title: "Reload every instance?", text: "Each reads its file again. One whose file is bad changes nothing.", action: "Reload" }, async () => {
    /** @type {{name: string, isApplied: boolean, message: string}[]} */
    const results = await post("/api/v1/reload");
    const failed = results.filter((one) => !one.isApplied);
    notice.replaceChildren(`Instances reloaded: ${results.length - failed.length} of ${results.length}.`, ...failed.map((one) => h("span", "bad", ` ${one.name}: ${one.message}.`)));
    await list.refresh();
  });
  const list = live(async () => {
    /** @type {Instance[]} */
    const all = await get("/api/v1/instances");
    return card("Instances of Segue", mayEdit && button("Reload files", "quiet", reload), table(all, [
      ["Instance", (one) => h("b", "tight", one.name)],
      ["State", (one) => pill(one.state === "alive" ? "good" : "bad", one.state)],
      ["Version", (one) => one.version ?? "0.1.0"],
      ["Files", (one) => [h("code", {}, one.files ?? "–"), " ", one.filesDiffer && pill("warn", "differ")], "tight"],
      ["Last reload", ({ lastReload }) => h("span", lastReload?.isApplied === false ? "bad" : "soft", lastReload?.message ?? "–"), "wide wrap"],
    ]));
  }, 5);
  return h("div", "stack", list.element, notice);
}
