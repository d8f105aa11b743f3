// Everything that the API says goes into the page as text, never as markup.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return made;
}

export const badge = (level, text) => element("span", `badge ${level}`, text);
export const mono = (text) => element("span", "mono", text);
export const card = (title, className, ...children) =>
  element("section", className, element("h2", "", title), children);

export function table(headings, rows) {
  const head = element(
    "tr",
    "",
    headings.map((heading) => element("th", "", heading)),
  );
  const body = rows.map((cells) =>
    element(
      "tr",
      "",
      cells.map((cell) => element("td", "", cell)),
    ),
  );
  return element("table", "", element("thead", "", head), element("tbody", "", body));
}

/** In UTC like the command line, and with the date only if that is not today's. */
export function time(at) {
  if (!at) return "";
  const [day, clock] = new Date(at).toISOString().slice(0, -1).split("T");
  const made = element("time", "mono", new Date().toISOString().startsWith(day) ? clock : `${day} ${clock}`);
  made.title = `${day} ${clock} UTC`;
  return made;
}

/** The API's sentences put commands in backticks. */
export const withCode = (text) => text.split("`").map((part, place) => (place % 2 ? element("code", "", part) : part));

export function policyLink(name) {
  return Object.assign(element("a", "", name), { href: `#${new URLSearchParams({ policy: name })}` });
}

export function modeBadge({ lease }) {
  return Object.assign(badge(lease.mode === "lease" && !lease.reason ? "ok" : "warning", lease.mode), {
    title: lease.reason?.message ?? "",
  });
}

export function marginBadge({ margin, reachable, voters }) {
  const level = margin > 0 ? "ok" : margin === 0 ? "warning" : "problem";
  return badge(level, `${reachable} of ${voters}, ${margin < 0 ? "no quorum" : `margin ${margin}`}`);
}

/** Leaves what has not changed alone, so that a selection or a scroll position outlasts an update. */
export function show(parent, children) {
  for (const [place, child] of children.entries()) {
    const old = parent.children[place];
    if (old?.isEqualNode(child)) continue;
    const scrolled = old?.querySelector(".scroll")?.scrollTop;
    if (old) old.replaceWith(child);
    else parent.append(child);
    if (scrolled) child.querySelector(".scroll")?.scrollTo(0, scrolled);
  }
  for (const surplus of [...parent.children].slice(children.length)) surplus.remove();
}
