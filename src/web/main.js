// Signing in, keeping the watch going, and choosing what to show.

import { get, token, watch } from "./api.js";
import { badge, element, show } from "./dom.js";
import { overview } from "./overview.js";
import { loadPolicy } from "./policy.js";

/** Renewals change the log and nothing else, so no watch tells of them. */
const REFRESH_MS = 2000;
const RECONNECT_MS = 1000;

const part = (id) => document.getElementById(id);
const main = document.querySelector("main");
const fragment = () => new URLSearchParams(location.hash.slice(1));
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** `null` while signed out. */
let session = null;

function signOut(why) {
  session?.ended.abort();
  session = null;
  token.forget();
  part("refusal").textContent = why;
  for (const emptied of [main, part("nodes"), part("link")]) emptied.replaceChildren();
  showFrame();
}

function showFrame() {
  part("sign-in").hidden = Boolean(session);
  part("sign-out").hidden = !session;
  part("filter").hidden = !session || fragment().has("policy");
  document.title = [fragment().get("policy"), "Tenure"].filter(Boolean).join(" · ");
}

function signIn() {
  session?.ended.abort();
  session = { ended: new AbortController(), policies: new Map(), isSynced: false };
  follow(session);
}

async function follow(own) {
  let cursor;
  while (own === session) {
    try {
      for await (const { event, id, data } of watch(cursor, own.ended.signal)) {
        if (event !== "synced") {
          own.policies.set(data.name, data);
          continue;
        }
        const names = new Set(data.names ?? own.policies.keys());
        for (const name of own.policies.keys()) if (!names.has(name)) own.policies.delete(name);
        [cursor, own.isSynced] = [id, true];
        showLink(null);
        render();
      }
    } catch (error) {
      if (own !== session) return;
      if (error.status === 401) return signOut(error.message);
      showLink(error);
      await pause(RECONNECT_MS);
    }
  }
}

function showLink(error) {
  show(part("link"), [error ? badge("problem", `not live: ${error.message}`) : badge("ok", "live")]);
  main.classList.toggle("outdated", Boolean(error));
}

/** One at a time, so that a slow answer never replaces a newer one. */
let [isRendering, isDue] = [false, false];

async function render() {
  showFrame();
  isDue = true;
  if (isRendering) return;
  isRendering = true;
  while (isDue && session?.isSynced) {
    isDue = false;
    const [own, name] = [session, fragment().get("policy")];
    const failed = (error) => [element("p", "problem", error.message)];
    const filter = part("filter").value.trim().toLowerCase();
    const [view, list] = await Promise.all([
      name ? loadPolicy(name).catch(failed) : overview([...own.policies.values()], filter),
      get(["nodes"]).catch(() => null),
    ]);
    if (own !== session || name !== fragment().get("policy")) continue;
    show(main, view);
    const describe = ({ name, excluded }) =>
      excluded ? badge("problem", `${name}: ${excluded}`) : badge("quiet", name);
    if (list) show(part("nodes"), list.nodes.map(describe));
  }
  isRendering = false;
}

function navigate() {
  const rest = fragment();
  if (rest.has("token")) {
    token.set(rest.get("token"));
    rest.delete("token");
    // Out of the address bar and the history.
    history.replaceState(null, "", `#${rest}`);
    signIn();
  } else if (!session && token.get()) {
    signIn();
  }
  render();
}

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(part("token").value);
  part("token").value = "";
  navigate();
});
part("sign-out").addEventListener("click", () => signOut(""));
part("filter").addEventListener("input", render);
addEventListener("hashchange", navigate);
setInterval(() => fragment().has("policy") && !document.hidden && render(), REFRESH_MS);
navigate();
