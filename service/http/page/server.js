// Talking to gearshift: requests, logging in, and noticing that it has gone.
import { el, form } from "./dom.js";

const PATIENCE_MS = 3000;

export class Refusal extends Error {}

/** The server found that something is there already, and says what. */
export class Conflict extends Refusal {}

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
  if (!reply.ok) throw new (reply.status === 409 ? Conflict : Refusal)(await reply.text());
  offered = null;  // or it would undo a later log out
  return reply.json();
}

/** Hands `take` a fresh answer every so often, until `signal` aborts. */
export async function poll(path, everyMs, signal, take) {
  while (!signal.aborted) {
    if (!document.hidden) {
      const asked = performance.now();
      const answer = await request(path, undefined, PATIENCE_MS).catch(error => error instanceof Refusal ? undefined : null);
      document.body.classList.toggle("lost", answer === null);
      if (answer && !signal.aborted) take(answer, asked);
    }
    await new Promise(done => setTimeout(done, everyMs));
  }
}

export async function logOut() {
  await request("logout", {});
  location.reload();
}

let loggingIn = null, offered = null, onOffer = () => {};

/** A token in the address leaves it at once, so that no bookmark or history holds it. */
function takeToken(url) {
  const token = new URLSearchParams(new URL(url).hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  offered = token;
  onOffer();
}
takeToken(location.href);
addEventListener("hashchange", event => takeToken(event.newURL));

async function logIn() {
  const secret = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = el("p.problem", { role: "alert" });
  const dialog = el("dialog.login", { ariaLabel: "Log in", onclose: () => dialog.isConnected && dialog.showModal() });
  await new Promise(done => {
    const attempt = text => request("login", text).then(done, error => {
      problem.textContent = error instanceof Refusal ? error.message : "gearshift is not answering.";
      if (!dialog.open) dialog.showModal();
    });
    dialog.append(form(
      () => attempt(secret.value),
      el("h2", {}, "Log in"),
      el("label", {}, "Token or password", secret),
      el("p.quiet", {}, "The console printed its token when it first started; the log of gearshift run says where its own is. A password is set with GEARSHIFT_PASSWORD."),
      problem,
      el("button.primary", {}, "Log in"),
    ));
    document.body.append(dialog);
    onOffer = () => attempt(offered);
    if (offered) onOffer();
    else dialog.showModal();
  });
  onOffer = () => {};
  dialog.remove();
}
