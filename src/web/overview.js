// All policies, those that need attention first.

import { badge, card, element, marginBadge, modeBadge, mono, policyLink, table, time } from "./dom.js";
import { hasWorkload } from "./leases.js";

const ROWS_SHOWN = 200;

/** Each slot with the node that has its copy, whether under a lease or retained. */
export function copies({ lease }) {
  return lease.holders.map(
    (it) => lease.retainedHolders.find(({ slot, confirmed }) => confirmed && slot === it.slot) ?? it,
  );
}

export function holderBadge({ holderNodeId, ready, confirmed }, policy) {
  if (!holderNodeId) return badge(policy.stopped ? "quiet" : "problem", policy.stopped ? "stopped" : "free");
  if (policy.stale) return badge("warning", `${holderNodeId}, last known`);
  if (confirmed && ready) return badge("warning", `${holderNodeId}, retained`);
  return badge(ready ? "ok" : "warning", ready ? holderNodeId : `${holderNodeId}, not ready`);
}

export function concerns(policy) {
  const { lease, operation } = policy;
  return [
    policy.stale && "STALE: read without a quorum, so this may be out of date",
    policy.deleting && "the policy is being deleted",
    lease.reason && `${lease.reason.code}: ${lease.reason.message}`,
    operation && operation.state !== "succeeded" && `${operation.kind} ${operation.state}: ${operation.message}`,
    ...policy.warnings,
    lease.witness.warning,
  ].filter(Boolean);
}

function gravity(policy) {
  if (!policy.lease || policy.stale) return 3;
  if (!policy.stopped && copies(policy).some((holder) => !holder.ready)) return 2;
  return Math.sign(concerns(policy).length);
}

function row(policy) {
  if (!policy.lease) return [policyLink(policy.name), badge("problem", "unknown"), "", "", "", "", "", policy.detail];
  const { excludedNodes, voterMargin } = policy.lease;
  const each = (describe) => copies(policy).map((holder) => element("div", "", describe(holder)));
  return [
    policyLink(policy.name),
    modeBadge(policy),
    hasWorkload(policy) ? each((holder) => holderBadge(holder, policy)) : badge("quiet", "named leases"),
    each((holder) => mono(holder.token ?? "-")),
    each((holder) => time(holder.holderSince) || "-"),
    marginBadge(voterMargin),
    excludedNodes.map(({ nodeId, reason }) => badge("warning", `${nodeId}: ${reason}`)),
    concerns(policy).join("; "),
  ];
}

export function overview(policies, filter) {
  const words = (policy) => [policy.name, ...(policy.lease ? copies(policy) : []).map((holder) => holder.holderNodeId)];
  const found = policies.filter((policy) => words(policy).some((word) => word?.includes(filter)));
  found.sort((one, other) => gravity(other) - gravity(one) || one.name.localeCompare(other.name));
  const headings = ["Policy", "Mode", "Holder", "Token", "Since (UTC)", "Voters", "Excluded", "Notes"];
  const troubled = policies.filter(gravity).length;
  const remark =
    (policies.length === 0 && "There are no policies. Make one with tenure apply.") ||
    (found.length === 0 && "None matches the filter.") ||
    (found.length > ROWS_SHOWN && `${found.length - ROWS_SHOWN} more are not shown; use the filter.`);
  const title = `Policies: ${policies.length}${troubled ? `, ${troubled} to look at` : ""}`;
  return [
    card(title, "", table(headings, found.slice(0, ROWS_SHOWN).map(row)), remark && element("p", "quiet", remark)),
  ];
}
