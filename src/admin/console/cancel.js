import { post } from "./api.js";
import { button, h } from "./dom.js";
import { confirm } from "./forms.js";

/** Makes buttons that cancel queries, and the notice that says what came of that. @param {() => unknown} refresh */
export function canceller(refresh) {
  const notice = h("p", { class: "notice", role: "status" });
  /** @param {{cancelled?: number, notCancelled?: {id: string, reason: string}[]}} result @param {string} [before] */
  async function report({ cancelled = 0, notCancelled = [] }, before = "") {
    const refusals = notCancelled.slice(0, 10).map((one) => h("span", "bad", ` ${one.id} is not cancelled: ${one.reason}.`));
    notice.replaceChildren(`${before}Queries cancelled: ${cancelled}.`, ...refusals, notCancelled.length > 10 ? ` Nor are ${notCancelled.length - 10} more.` : "");
    await refresh();
  }
  /** @param {string} text @param {string} about @param {Record<string, string?>} which @param {string} [subject] */
  const cancel = (text, about, which, subject) => button(text, subject ? "quiet" : "",
    () => confirm(`${text}?`, `This stops ${about}. A write may have committed already.`, text, () => post("/api/v1/cancel", which).then(report)), subject);
  return { notice, cancel, report };
}
