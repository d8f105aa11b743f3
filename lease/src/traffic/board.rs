//! All of one ingress node's routes: who gets each connection, and who waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::queue::Queue;
use super::target::Target;
use super::{Miss, Offer, TargetLoad};
use crate::settings::Route;
use crate::{GroupId, Moment, NodeId, Slot, Token};

/// How many holders a connection tries before it joins the queue.
pub const TRIES: usize = 3;

/// A client's connection, none of whose bytes has been read. Each comes out of the board exactly once per entry.
#[derive(Debug)]
pub struct Call<C> {
    pub client: C,
    pub route: GroupId,
    pub(super) number: u64,
    pub(super) arrived: Moment,
    tried: Vec<NodeId>,
}

#[derive(Debug)]
pub enum Decision<C> {
    /// It has a place there until `missed` or `ended`.
    Try(Call<C>, NodeId),
    Refuse(C, Refusal),
}

#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, PartialOrd, Ord)]
#[display(rename_all = "snake_case")]
pub enum Refusal {
    Full,
    Timeout,
    Shed,
    /// The route has been removed.
    Gone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub forwarded: u64,
    /// Tries that a holder did not take.
    pub missed: u64,
    /// This and the next two were refused.
    pub full: u64,
    pub timed_out: u64,
    pub shed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteLoad {
    pub queued: usize,
    pub tally: Tally,
    /// Those that make an offer, or still have connections.
    pub targets: Vec<TargetLoad>,
}

#[derive(Debug)]
pub struct Board<C> {
    lines: BTreeMap<GroupId, Line<C>>,
    /// The lines with a queue, so that a thousand idle routes cost nothing.
    waiting: BTreeSet<GroupId>,
    free_places: usize,
    free_seats: usize,
    arrivals: u64,
    decisions: VecDeque<Decision<C>>,
}

#[derive(Debug)]
struct Line<C> {
    route: Route,
    /// Kept only until its connections have ended.
    is_removed: bool,
    targets: BTreeMap<NodeId, Target>,
    newest: BTreeMap<Slot, Token>,
    queue: Queue<C>,
    tally: Tally,
}

impl<C> Line<C> {
    fn quickest(&self) -> Option<Duration> {
        self.targets.values().filter(|target| target.is_serving()).filter_map(Target::latency).min()
    }

    /// Smooth weighted round robin: exact shares, evenly interleaved.
    fn take_place(&mut self, tried: &[NodeId], now: Moment) -> Option<NodeId> {
        let (quickest, configured, mut total) = (self.quickest(), self.route.max_connections, 0);
        let open = self.targets.iter_mut().filter(|(node, it)| it.has_room(configured, now) && !tried.contains(node));
        let credited = open.map(|(node, target)| {
            let weight = i64::from(target.weight(quickest));
            (target.credit, total) = (target.credit + weight, total + weight);
            (node, target)
        });
        let (&node, chosen) = credited.max_by_key(|(_, target)| target.credit)?;
        (chosen.credit, chosen.connections) = (chosen.credit - total, chosen.connections + 1);
        Some(node)
    }
}

impl<C> Board<C> {
    /// For all routes together: `places` for connections that are forwarded, and `seats` for those that wait.
    pub fn new(places: usize, seats: usize) -> Self {
        let (lines, waiting, decisions) = Default::default();
        Self { lines, waiting, free_places: places, free_seats: seats, arrivals: 0, decisions }
    }

    pub fn next_decision(&mut self) -> Option<Decision<C>> {
        self.decisions.pop_front()
    }

    /// While this holds, `tick` is due every few milliseconds.
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn set_route(&mut self, id: GroupId, route: &Route) {
        let line = self.lines.entry(id).or_insert_with(|| {
            let (targets, newest, queue, tally) = Default::default();
            Line { route: route.clone(), is_removed: false, targets, newest, queue, tally }
        });
        (line.route, line.is_removed) = (route.clone(), false);
    }

    pub fn remove_route(&mut self, id: GroupId) {
        while self.evict(id, Refusal::Gone) {}
        if let Some(line) = self.lines.get_mut(&id) {
            line.is_removed = true;
            line.targets.values_mut().for_each(|target| target.set_offer(None));
        }
        self.tidy(id);
    }

    /// `None` for a node that is not a ready holder, or does not answer.
    pub fn set_offer(&mut self, id: GroupId, node: NodeId, offer: Option<Offer>, now: Moment) {
        let Some(line) = self.lines.get_mut(&id).filter(|line| !line.is_removed) else { return };
        line.targets.entry(node).or_default().set_offer(offer);
        if let Some(Offer { slot, token, .. }) = offer {
            // A former holder that was paused, or is unfenced, still believes in its own token.
            let newest = *line.newest.entry(slot).and_modify(|newest| *newest = token.max(*newest)).or_insert(token);
            let is_outdated = |it: &&mut Target| it.offer().is_some_and(|it| it.slot == slot && it.token < newest);
            line.targets.values_mut().filter(is_outdated).for_each(|target| target.set_offer(None));
        }
        self.tidy(id);
        self.tick(now);
    }

    /// Whether another node has since made an offer for its slot. Its established connections may then send no more.
    pub fn is_superseded(&self, id: GroupId, node: NodeId) -> bool {
        let Some(line) = self.lines.get(&id) else { return false };
        let offer = line.targets.get(&node).and_then(|target| target.last_offer);
        offer.is_some_and(|offer| line.newest.get(&offer.slot).is_some_and(|newest| offer.token < *newest))
    }

    pub fn arrive(&mut self, route: GroupId, client: C, now: Moment) {
        self.arrivals += 1;
        // Those that wait have the first claim on whatever has become free.
        self.tick(now);
        self.place(Call { client, route, number: self.arrivals, arrived: now, tried: Vec::new() }, now);
    }

    pub fn missed(&mut self, mut call: Call<C>, node: NodeId, miss: Miss, now: Moment) {
        self.free_places += 1;
        self.with_target(call.route, node, |target, tally| {
            target.missed(miss, now);
            tally.missed += 1;
        });
        self.tidy(call.route);
        call.tried.push(node);
        self.place(call, now);
        self.tick(now);
    }

    /// From here on its bytes may reach the copy, and it never comes back.
    pub fn admitted(&mut self, id: GroupId, node: NodeId, now: Moment) {
        self.with_target(id, node, |target, tally| {
            target.admitted();
            tally.forwarded += 1;
        });
        self.tick(now);
    }

    pub fn answered(&mut self, id: GroupId, node: NodeId, latency: Duration) {
        self.with_target(id, node, |target, _| target.answered(latency));
    }

    pub fn ended(&mut self, id: GroupId, node: NodeId, has_failed: bool, now: Moment) {
        self.free_places += 1;
        self.with_target(id, node, |target, _| target.ended(has_failed));
        self.tidy(id);
        self.tick(now);
    }

    /// Sheds and serves those that wait.
    pub fn tick(&mut self, now: Moment) {
        let mut waiting: Vec<_> = self.waiting.iter().copied().collect();
        // Among routes of one priority, the one that has the fewest places goes first.
        waiting.sort_by_cached_key(|id| {
            let line = &self.lines[id];
            (std::cmp::Reverse(line.route.priority), line.targets.values().map(|it| it.connections).sum::<u32>())
        });
        for id in waiting {
            let Some(line) = self.lines.get_mut(&id) else { continue };
            let (is_serving, before) = (line.targets.values().any(Target::is_serving), line.queue.len());
            while let Some((call, why)) = line.queue.pop_overdue(&line.route, is_serving, now) {
                line.tally.count(why);
                self.decisions.push_back(Decision::Refuse(call.client, why));
            }
            while self.free_places > 0
                && line.queue.len() > 0
                && let Some(node) = line.take_place(&[], now)
            {
                self.free_places -= 1;
                self.decisions.extend(line.queue.pop_next(line.route.queue).map(|call| Decision::Try(call, node)));
            }
            self.free_seats += before - line.queue.len();
            if line.queue.len() == 0 {
                self.waiting.remove(&id);
            }
        }
    }

    pub fn load(&self, id: GroupId) -> Option<RouteLoad> {
        let line = self.lines.get(&id)?;
        let load = |(&node, target): (_, &Target)| TargetLoad {
            node,
            weight: target.weight(line.quickest()),
            limit: target.limit(line.route.max_connections),
            connections: target.connections,
        };
        Some(RouteLoad {
            queued: line.queue.len(),
            tally: line.tally,
            targets: line.targets.iter().map(load).collect(),
        })
    }

    fn place(&mut self, mut call: Call<C>, now: Moment) {
        let id = call.route;
        let Some(line) = self.lines.get_mut(&id).filter(|line| !line.is_removed) else {
            return self.decisions.push_back(Decision::Refuse(call.client, Refusal::Gone));
        };
        if self.free_places > 0
            && call.tried.len() < TRIES
            && let Some(node) = line.take_place(&call.tried, now)
        {
            self.free_places -= 1;
            return self.decisions.push_back(Decision::Try(call, node));
        }
        call.tried.clear();
        line.queue.push(call);
        self.waiting.insert(id);
        // Its seat is borrowed until somebody has been put out.
        let (is_over_limit, priority) = (line.queue.len() > line.route.queue_limit as usize, line.route.priority);
        if is_over_limit || self.free_seats == 0 {
            let lower = self.waiting.iter().map(|id| (self.lines[id].route.priority, *id)).min();
            let loser = lower.filter(|(lowest, _)| !is_over_limit && *lowest < priority).map_or(id, |(_, id)| id);
            self.evict(loser, Refusal::Full);
        }
        self.free_seats -= 1;
    }

    fn evict(&mut self, id: GroupId, why: Refusal) -> bool {
        let Some(line) = self.lines.get_mut(&id) else { return false };
        let Some(call) = line.queue.pop_last(line.route.queue) else { return false };
        line.tally.count(why);
        if line.queue.len() == 0 {
            self.waiting.remove(&id);
        }
        self.free_seats += 1;
        self.decisions.push_back(Decision::Refuse(call.client, why));
        true
    }

    fn with_target(&mut self, id: GroupId, node: NodeId, act: impl FnOnce(&mut Target, &mut Tally)) {
        if let Some(line) = self.lines.get_mut(&id)
            && let Some(target) = line.targets.get_mut(&node)
        {
            act(target, &mut line.tally);
        }
    }

    fn tidy(&mut self, id: GroupId) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        line.targets.retain(|_, target| target.offer().is_some() || target.connections > 0);
        if line.is_removed && line.targets.is_empty() {
            self.lines.remove(&id);
        }
    }
}

impl Tally {
    fn count(&mut self, why: Refusal) {
        match why {
            Refusal::Full => self.full += 1,
            Refusal::Timeout => self.timed_out += 1,
            Refusal::Shed => self.shed += 1,
            Refusal::Gone => {}
        }
    }
}
