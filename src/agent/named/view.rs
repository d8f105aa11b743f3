//! Named leases and the bus, as the API shows them.

use serde::{Deserialize, Serialize};
use tenure_client::types::{Bus, BusMember, LeaseHolder, LeaseList, LeaseWaiter, MessagePage, NamedLease};
use tenure_lease::named::{Hold, Key, Line, Named, Stage};
use tenure_lease::{GroupId, Span};

use crate::agent::Agent;
use crate::group::Instance;

/// A page ends with the key that brings it to this many holders and waiters.
const HOLDS_PER_PAGE: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Look {
    Lease(Key),
    Leases { after: String },
    Messages { after: Option<u64> },
    Bus,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Sight {
    Lease(NamedLease),
    Leases(LeaseList),
    /// `Err` is the oldest message that is kept.
    Messages(Result<MessagePage, u64>),
    Bus(Bus),
}

fn lease(key: &str, line: Option<&Line>, stale: bool) -> NamedLease {
    let holds = || line.iter().flat_map(|line| &line.holds);
    let holder = |hold: &Hold| {
        let (token, ttl, broken) = (hold.token()?, Span(hold.timing().ttl()), matches!(hold.stage, Stage::Broken(_)));
        Some(LeaseHolder { holder: hold.holder.to_string(), token, ttl, since: hold.since(), broken })
    };
    let waiter = |hold: &Hold| LeaseWaiter { holder: hold.holder.to_string(), since: hold.since() };
    NamedLease {
        key: key.to_owned(),
        limit: line.map(|line| line.limit),
        holders: holds().filter_map(holder).collect(),
        waiters: holds().filter(|hold| hold.token().is_none()).map(waiter).collect(),
        stale,
    }
}

fn leases(named: &Named, after: &str, stale: bool) -> LeaseList {
    let (mut lines, mut leases, mut holds) = (named.lines_after(after), Vec::new(), 0);
    while holds < HOLDS_PER_PAGE
        && let Some((key, line)) = lines.next()
    {
        holds += line.holds.len();
        leases.push(lease(key, Some(line), stale));
    }
    let next = lines.next().and(leases.last()).map(|last| last.key.clone());
    LeaseList { leases, next, total: named.keys(), stale }
}

impl Agent {
    pub(in crate::agent) fn see(&self, instance: &Instance, group: GroupId, look: Look, stale: bool) -> Option<Sight> {
        let policy = self.policy(group)?;
        let read = |look: &dyn Fn(&Named) -> Sight| policy.state.read(|state| look(state.named()));
        Some(match look {
            Look::Lease(key) => read(&|named| Sight::Lease(lease(&key, named.line(&key), stale))),
            Look::Leases { after } => read(&|named| Sight::Leases(leases(named, &after, stale))),
            Look::Messages { after } => read(&|named| {
                let (bus, group_id) = (named.bus(), group.0);
                let page = |messages| MessagePage { messages, cursor: bus.last_id(), group_id, stale };
                Sight::Messages(bus.after(after).map(|messages| page(messages.cloned().collect())))
            }),
            Look::Bus => {
                let status = instance.status(stale);
                let is_online =
                    |name| self.read_catalog(|it| it.node_named(name)).is_some_and(|it| self.is_online(it.id));
                let members = status.members.iter().map(|member| BusMember {
                    node_id: member.node_id.clone(),
                    voter: member.voter,
                    leader: status.leader.as_ref() == Some(&member.node_id),
                    online: is_online(&member.node_id),
                });
                let members: Vec<_> = members.collect();
                read(&|named| {
                    let bus = named.bus();
                    let (queued, queued_bytes, last_id) = (bus.queued(), bus.bytes(), bus.last_id());
                    Sight::Bus(Bus { members: members.clone(), queued, queued_bytes, last_id, stale })
                })
            }
        })
    }
}
