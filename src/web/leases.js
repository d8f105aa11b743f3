// What a policy keeps for applications: named leases, and the bus with its members.

import { get } from "./api.js";
import { badge, card, element, mono, table, time } from "./dom.js";

const KEYS_SHOWN = 200;
const MESSAGES_SHOWN = 50;
const CHARACTERS_SHOWN = 500;

export const hasWorkload = (policy) => Boolean(policy.container ?? policy.process);

export async function loadLeases({ name, stale }) {
  const { leases, total } = await get(["policies", name, "leases"], { stale });
  const shown = leases.slice(0, KEYS_SHOWN);
  const holding = (key, { holder, token, ttl, since, broken }) => [
    key,
    broken ? badge("warning", "broken") : badge("ok", "holds"),
    holder,
    mono(token),
    ttl,
    time(since),
  ];
  const rows = shown.flatMap(({ key, holders, waiters }) => [
    ...holders.map((holder) => holding(key, holder)),
    ...waiters.map((it, place) => [key, badge("quiet", `waits (${place + 1})`), it.holder, "", "", time(it.since)]),
  ]);
  const remark =
    (total === 0 && "Nobody holds or waits.") ||
    (total > shown.length && `${total - shown.length} more keys are not shown; tenure lease list has them all.`);
  return card(
    `Named leases: ${total}`,
    "half",
    rows.length > 0 && element("div", "scroll", table(["Key", "State", "Who", "Token", "Ttl", "Since"], rows)),
    remark && element("p", "quiet", remark),
  );
}

export async function loadBus({ name, stale }) {
  const { members, queued, lastId } = await get(["policies", name, "bus"], { stale });
  const after = lastId - Math.min(queued, MESSAGES_SHOWN);
  // On a busy bus the oldest of these can be gone by now, and then all that are kept will do.
  const read = (cursor) => get(["policies", name, "bus", "messages"], { stale, ...cursor });
  const { messages } = await read({ after }).catch(() => read({}));
  const rows = messages
    .slice(-MESSAGES_SHOWN)
    .toReversed()
    .map(({ id, at, sender, body }) => {
      const text = body.length > CHARACTERS_SHOWN ? `${body.slice(0, CHARACTERS_SHOWN)}…` : body;
      return [mono(String(id)), time(at), sender, text];
    });
  const member = ({ nodeId, leader, voter, online }) => {
    const role = (leader && "leader") || (voter && "voter") || "follower";
    return badge(online ? "quiet" : "problem", `${nodeId}: ${online ? role : "offline"}`);
  };
  return card(
    `Bus: ${queued} queued`,
    "",
    element("p", "", "Members ", members.map(member)),
    rows.length > 0 && element("div", "scroll", table(["Id", "Time", "Sender", "Message"], rows)),
  );
}
