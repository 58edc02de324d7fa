// Talking to gearshift: requests, logging in, and noticing that it has gone.
import { el, form } from "./dom.js";

const PATIENCE_MS = 3000;

export class Refusal extends Error {}

export const address = (path, query) => `${path}?${new URLSearchParams(query)}`;

/** A GET or, with a body, a POST. */
export async function request(path, body, patienceMs) {
  const reply = await fetch(path, {
    method: body === undefined ? "GET" : "POST",
    headers: { "X-Gearshift": "1" },
    body: body instanceof Blob || typeof body === "string" ? body : JSON.stringify(body),
    signal: patienceMs && AbortSignal.timeout(patienceMs),
  });
  if (reply.status === 401 && path !== "login") {
    await (loggingIn ??= logIn().finally(() => loggingIn = null));
    return request(path, body, patienceMs);
  }
  if (!reply.ok) throw new Refusal(await reply.text());
  return reply.json();
}

/** Hands `take` a fresh answer every so often, until `signal` aborts. */
export async function poll(path, everyMs, signal, take) {
  while (!signal.aborted) {
    if (!document.hidden) {
      const asked = performance.now();
      const answer = await request(path, undefined, PATIENCE_MS).catch(() => null);
      document.body.classList.toggle("lost", !answer);
      if (answer && !signal.aborted) take(answer, asked);
    }
    await new Promise(done => setTimeout(done, everyMs));
  }
}

let loggingIn = null;

async function logIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    history.replaceState(null, "", location.pathname);
    if (await request("login", token).catch(() => null)) return;
  }
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
  const secret = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = el("p.problem", { role: "alert" });
  const dialog = el("dialog.login", { onclose: () => dialog.isConnected && dialog.showModal() });
  await new Promise(done => {
    dialog.append(form(
      () => request("login", secret.value).then(done, error => problem.textContent = error.message),
      el("h2", {}, "Log in"),
      el("label", {}, "Token or password", secret),
      el("p.quiet", {}, "The console printed its token when it first started; the log of gearshift run says where its own is. A password is set with GEARSHIFT_PASSWORD."),
      problem,
      el("button.primary", {}, "Log in"),
    ));
    document.body.append(dialog);
    dialog.showModal();
  });
  dialog.remove();
}
