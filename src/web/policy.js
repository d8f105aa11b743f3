// One policy: who holds it, why it moved, and what to do.

import { get } from "./api.js";
import { badge, card, element, marginBadge, modeBadge, mono, table, time, withCode } from "./dom.js";
import { hasWorkload, loadBus, loadLeases } from "./leases.js";
import { concerns, copies, holderBadge } from "./overview.js";

const HOLDINGS_SHOWN = 30;
const EVENTS_SHOWN = 200;
const LOG_LINES_SHOWN = 200;
const UNPLANNED = [
  "lease_expired",
  "superseded",
  "host_frozen",
  "watchdog_lost",
  "unhealthy",
  "daemon_busy",
  "backend_failover",
  "node_down",
];

export async function loadPolicy(name) {
  const [explanation, log] = await Promise.all([
    get(["policies", name, "explanation"]),
    get(["policies", name, "raft", "log"], { fold: true, limit: LOG_LINES_SHOWN }),
  ]);
  const { stale, lastEventId } = explanation.policy;
  const { events } = await get(["policies", name, "events"], { stale, after: Math.max(0, lastEventId - EVENTS_SHOWN) });
  const { policy } = explanation;
  const [who, bus] = await Promise.all([
    hasWorkload(policy) ? candidates(explanation) : loadLeases(policy),
    loadBus(policy),
  ]);
  return [heading(explanation), holders(explanation), who, holdings(events, policy)]
    .concat([takeover(explanation), bus, audit(events), raftLog(log)])
    .filter(Boolean);
}

function heading({ policy, findings }) {
  const advice = findings
    .filter((finding) => finding.level !== "ok")
    .map(({ level, message, cure }) => {
      const remedy = element("span", "quiet", " Cure: ", withCode(cure.replaceAll("POLICY", policy.name)));
      return element("p", "", badge(level, level), `${message}.`, remedy);
    });
  // The findings say the rest, and with a cure.
  const notes = concerns(policy).filter((concern) => !concern.includes("voter margin"));
  return element(
    "div",
    "",
    element(
      "h1",
      "",
      `${policy.name} `,
      modeBadge(policy),
      badge(policy.partitionMode === "strict" ? "quiet" : "warning", policy.partitionMode),
    ),
    element("p", "quiet", `Lease ttl ${policy.leaseTtl}, revision ${policy.revision}. Times are in UTC.`),
    notes.map((note) => element("p", "warning", note)),
    advice,
  );
}

function holders({ policy }) {
  const { voters, witness, voterMargin, excludedNodes } = policy.lease;
  const rows = copies(policy).map((it) => [
    String(it.slot),
    holderBadge(it, policy),
    mono(it.token ?? "-"),
    time(it.holderSince),
  ]);
  const names = voters.map((name) => (name === witness.nodeId ? `${name} (witness)` : name)).join(", ");
  return card(
    hasWorkload(policy) ? "Holders" : "Voters",
    "half",
    rows.length > 0 && table(["Slot", "Holder", "Token", "Since"], rows),
    element("p", "", `Voters ${names} `, marginBadge(voterMargin)),
    element(
      "p",
      "",
      excludedNodes.map(({ nodeId, reason }) => badge("warning", `${nodeId} is excluded: ${reason}`)),
    ),
  );
}

function candidates({ candidates }) {
  return card(
    "Candidates",
    "half",
    table(
      ["Node", "Now"],
      candidates.map((it) => [it.nodeId, withCode(it.text)]),
    ),
  );
}

/** Each ends when it was fenced, or else when the slot passed on. */
function spans(events, policy) {
  const takeovers = events.filter((event) => event.details.takeoverId);
  return takeovers.slice(-HOLDINGS_SHOWN).map((event) => {
    const { slot, token, takeoverAt } = event.details;
    const next = takeovers.find((later) => later.id > event.id && later.details.slot === slot)?.details.noticedAt;
    const after = events.filter((later) => later.id > event.id);
    const fence = after.find((later) => later.action.endsWith("lease_fenced") && later.details.token === token);
    const stop = after.find((later) => later.details.operation === "stop");
    const isHeld = copies(policy).some((holder) => holder.token === token);
    const ends = isHeld ? [] : [next, fence?.at, stop?.at].filter(Boolean).map(Date.parse);
    return { event, from: Date.parse(takeoverAt), to: Math.min(Date.now(), ...ends) };
  });
}

function holdings(events, policy) {
  const all = spans(events, policy);
  if (all.length === 0) return null;
  const start = Math.min(...all.map((span) => span.from));
  const length = Math.max(Date.now() - start, 1);
  const bar = ({ event, from, to }) => {
    const { slot, token, reason } = event.details;
    const isUnplanned = UNPLANNED.includes(reason);
    const label = `${policy.replicas > 1 ? `slot ${slot}, ` : ""}token ${token}${reason ? `, after ${reason}` : ""}`;
    const made = Object.assign(element("div", isUnplanned ? "bar unplanned" : "bar", label), {
      title: `${label}, from ${event.at}`,
    });
    made.style.left = `min(${(100 * (from - start)) / length}%, 100% - 4px)`;
    made.style.width = `${(100 * Math.max(to - from, 0)) / length}%`;
    return made;
  };
  const lanes = [...new Set([...policy.candidates, ...all.map(({ event }) => event.details.toNodeId)])].map((node) => {
    const bars = all.filter(({ event }) => event.details.toNodeId === node).map(bar);
    return element("div", "lane", element("span", "", node), element("div", "track", bars));
  });
  const axis = element("div", "lane", element("span"), element("div", "axis", time(start), "now"));
  return card("Holdings", "", lanes, axis);
}

function takeover({ takeover, cause, timeline }) {
  if (!takeover) return null;
  const { slot, fromNodeId, toNodeId } = takeover.details;
  const move = `Slot ${slot} went ${fromNodeId ? `from ${fromNodeId} ` : ""}to ${toNodeId}. `;
  const start = Date.parse(timeline.find((step) => step.at)?.at);
  const after = (at) => (at ? mono(`+${((Date.parse(at) - start) / 1000).toFixed(3)} s`) : "");
  const rows = timeline.map(({ at, text }) => [time(at), after(at), text]);
  return card(
    "Last takeover",
    "",
    element("p", "", move, withCode(cause)),
    table(["Time", "After", "What happened"], rows),
  );
}

function audit(events) {
  const rows = events.toReversed().map(({ at, action, actor, details }) => {
    const move = [details.fromNodeId, details.toNodeId].filter(Boolean).join(" → ");
    const words = [
      move,
      details.reason,
      details.mode && `${details.formerMode} → ${details.mode}`,
      details.message,
      details.voters?.join(", "),
      details.revision && `revision ${details.revision}`,
    ];
    const by = [actor && `by ${actor}`, details.note && `“${details.note}”`];
    return [time(at), action.split(".").pop(), [...words, ...by].filter(Boolean).join(", ")];
  });
  return card("Events", "half", element("div", "scroll", table(["Time", "Action", "Details"], rows)));
}

function raftLog({ entries }) {
  const rows = entries
    .toReversed()
    .map(({ index, lastIndex, count, at, text, rejected }) => [
      mono(count > 1 ? `${index}-${lastIndex}` : String(index)),
      time(at),
      [text, count > 1 && `, ${count} times`, rejected && element("span", "warning", ` (rejected: ${rejected})`)],
    ]);
  return card("Raft log", "half", element("div", "scroll", table(["Entry", "Time", "Sentence"], rows)));
}
