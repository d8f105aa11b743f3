//! Named leases, their windows and the bus.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use tenure_lease::audit::Action;
use tenure_lease::named::*;
use tenure_lease::settings::Settings;
use tenure_lease::*;

use crate::fixture::{self, T, at, seeded};

const KEY: &str = "sweep";
const HOUR: Duration = Duration::from_secs(3600);

struct Log {
    state: PolicyState,
    index: u64,
    clocks: Option<Clocks>,
}

fn second(second: i64) -> WallTime {
    WallTime::from_second(second).unwrap()
}

fn wanted(ticket: u64) -> Acquire {
    Acquire { ticket: Ticket(ticket), holder: "a test".into(), ttl: None, limit: 1, waits: true, once_per: None }
}

fn hourly(ticket: u64) -> Acquire {
    Acquire { once_per: Some(HOUR), ..wanted(ticket) }
}

#[track_caller]
fn token(reply: Reply) -> Token {
    let Ok(Done::Granted(grant)) = reply else { panic!("{reply:?} is no grant") };
    grant.token
}

fn waiting(ahead: usize) -> Reply {
    Ok(Done::Waiting(ahead, Timing::DEFAULT))
}

impl Log {
    fn new() -> Self {
        Self::after([])
    }

    fn after(commands: impl IntoIterator<Item = Command>) -> Self {
        let mut log = Self { state: PolicyState::default(), index: 0, clocks: None };
        commands.into_iter().for_each(|command| _ = log.command(command));
        log.configure(Settings::named("locks")).unwrap();
        log
    }

    fn configure(&mut self, settings: Settings) -> Outcome {
        let (base, settings) = (self.state.revision(), Box::new(settings));
        self.command(Command::Configure {
            base,
            settings,
            candidates: vec![],
            token_floor: Token(40),
            actor: "".into(),
        })
    }

    fn entry(&mut self) -> EntryId {
        self.index += 1;
        EntryId { index: self.index, term: 1, leader: NodeId(1) }
    }

    fn command(&mut self, command: Command) -> Outcome {
        let (entry, at) = (self.entry(), self.clocks.map_or_default(|it| it.latest));
        self.state.apply(entry, &Proposal::new(at, command))
    }

    fn op(&mut self, op: Op) -> Reply {
        let entry = self.entry();
        self.state.apply_batch(entry, WallTime::default(), &Batch { ops: vec![op], clocks: self.clocks })[0]
    }

    fn acquire(&mut self, acquire: Acquire) -> Reply {
        self.op(Op::Acquire(KEY.into(), Box::new(acquire)))
    }

    fn renew(&mut self, token: Token) -> Reply {
        self.op(Op::Renew(KEY.into(), token))
    }

    fn release(&mut self, ticket: u64) {
        self.op(Op::Release(KEY.into(), Which::Ticket(Ticket(ticket)))).unwrap();
    }

    fn expiring(&self, ticket: u64) -> Op {
        let hold = self.state.named().line(KEY).unwrap().find(Which::Ticket(Ticket(ticket))).unwrap();
        Op::Expire(KEY.into(), hold.ticket, hold.changed)
    }

    fn set_clocks<const N: usize>(&mut self, seconds: [i64; N]) {
        self.clocks = Clocks::agreed(seconds.map(second).to_vec());
    }

    fn publish(&mut self, ticket: u64, body: &str) -> Reply {
        self.op(Op::Publish(Box::new(Publication { ticket: Ticket(ticket), sender: "a".into(), body: body.into() })))
    }
}

#[test]
fn waiters_are_served_in_the_order_of_their_arrival() {
    let mut log = Log::new();
    assert_eq!(token(log.acquire(wanted(1))), Token(41));
    assert_eq!([log.acquire(wanted(2)), log.acquire(wanted(3))], [waiting(0), waiting(1)]);

    log.release(1);
    assert_eq!(log.acquire(wanted(3)), waiting(0));
    assert_eq!(log.acquire(Acquire { waits: false, ..wanted(4) }), Err(Refusal::Held));
    assert_eq!(token(log.acquire(wanted(2))), Token(42));
    log.release(2);
    assert_eq!(token(log.acquire(wanted(3))), Token(43));
    log.release(3);
    assert_eq!(log.state.named().keys(), 0);
}

#[test]
fn a_request_that_is_repeated_or_late_does_nothing_new() {
    let mut log = Log::new();
    let hasty = Acquire { waits: false, ..wanted(2) };
    assert_eq!(log.acquire(wanted(1)), log.acquire(wanted(1)));
    assert_eq!(log.acquire(hasty.clone()), Err(Refusal::Held));
    log.release(1);
    log.release(3);

    assert_eq!(log.acquire(wanted(1)), Err(Refusal::Ended));
    assert_eq!(log.acquire(hasty), Err(Refusal::RefusedBefore));
    assert_eq!(log.acquire(wanted(3)), Err(Refusal::Ended));
    let new = token(log.acquire(wanted(4)));
    log.op(Op::Release(KEY.into(), Which::Token(Token(41)))).unwrap();
    assert_eq!([log.renew(Token(41)).is_ok(), log.renew(new).is_ok()], [false, true]);
}

#[test]
fn an_expiry_loses_to_a_renewal_that_got_in_first_and_beats_one_that_did_not() {
    let mut log = Log::new();
    let held = token(log.acquire(wanted(1)));
    let outdated = log.expiring(1);
    log.renew(held).unwrap();
    log.op(outdated).unwrap();
    log.renew(held).unwrap();

    log.op(log.expiring(1)).unwrap();
    assert_eq!([log.renew(held), log.acquire(wanted(1))], [Err(Refusal::NotHolder(held)), Err(Refusal::Ended)]);
}

#[test]
fn a_broken_lease_is_not_renewed_and_is_waited_out() {
    let mut log = Log::new();
    let held = token(log.acquire(wanted(1)));
    let (expiry, breaking) = (log.expiring(1), Op::Break(KEY.into(), vec![held], "root".into()));
    [breaking.clone(), breaking.clone()].into_iter().for_each(|op| _ = log.op(op));

    assert_eq!([log.renew(held), log.acquire(wanted(1))], [Err(Refusal::Broken(held)); 2]);
    assert_eq!(log.acquire(wanted(2)), waiting(0));
    log.op(expiry).unwrap();
    let next = token(log.acquire(wanted(2)));
    log.op(breaking).unwrap();
    log.renew(next).unwrap();
    let breaks = log.state.events().after(None).unwrap().filter(|event| event.action == Action::LeaseBroken);
    assert_eq!(
        breaks.map(|it| (it.actor.as_deref(), it.details.token)).collect::<Vec<_>>(),
        [(Some("root"), Some(held))]
    );
}

#[test]
fn a_key_has_as_many_holders_as_its_limit_and_one_limit() {
    let mut log = Log::new();
    let shared = |ticket| Acquire { limit: 2, ..wanted(ticket) };
    assert_eq!([1, 2].map(|ticket| token(log.acquire(shared(ticket)))), [Token(41), Token(42)]);
    assert_eq!([log.acquire(shared(3)), log.acquire(wanted(4))], [waiting(0), Err(Refusal::OtherLimit(2))]);
    log.release(2);
    assert_eq!(token(log.acquire(shared(3))), Token(43));
}

#[test]
fn the_limits_on_waiters_and_on_leases_are_kept() {
    let mut log = Log::new();
    let line: Vec<_> = (0..MAX_WAITERS as u64 + 2).map(|ticket| log.acquire(wanted(ticket))).collect();
    assert_eq!(line[MAX_WAITERS..], [waiting(MAX_WAITERS - 1), Err(Refusal::TooManyWaiters)]);

    let mut other = |number: u64| log.op(Op::Acquire(format!("k{number}").into(), Box::new(wanted(10_000 + number))));
    assert!((1..(MAX_LEASES - MAX_WAITERS) as u64).all(|number| other(number).is_ok()));
    assert_eq!(other(0), Err(Refusal::TooManyLeases));
}

#[test]
fn a_deleted_policy_grants_nothing_and_goes_only_with_its_last_lease() {
    let mut log = Log::new();
    let held = token(log.acquire(wanted(1)));
    assert_eq!(log.configure(fixture::settings("a", "job")), Err(Rejection::Impossible));
    log.command(Command::Delete { actor: "root".into(), base: None }).unwrap();

    assert_eq!([log.renew(held), log.acquire(wanted(2))], [Err(Refusal::Deleting); 2]);
    assert!(!log.state.is_finished());
    log.op(log.expiring(1)).unwrap();
    assert!(log.state.is_finished() && log.state.last_token() == held);
}

#[test]
fn a_window_is_granted_once_whatever_one_clock_says() {
    let mut log = Log::new();
    log.set_clocks([3700, 3700, 3700]);
    token(log.acquire(hourly(1)));
    log.release(1);

    log.set_clocks([3800, 3800, 7400]);
    assert_eq!(log.acquire(hourly(2)), Err(Refusal::WindowUsed(second(7200))));
    log.set_clocks([3800, 7400]);
    assert_eq!(log.acquire(hourly(3)), Err(Refusal::ClocksDisagree));
    log.set_clocks([7199, 7200]);
    assert_eq!(log.acquire(hourly(4)), Err(Refusal::WindowUsed(second(7200))));
    log.set_clocks([0, 7200, 7200]);
    assert_eq!(log.acquire(hourly(4)), Err(Refusal::WindowUsed(second(7200))), "a late duplicate uses no window");
    token(log.acquire(hourly(5)));
}

#[test]
fn clocks_that_have_gone_back_are_an_error_and_no_quiet_skip() {
    let mut log = Log::new();
    log.set_clocks([360_000; 3]);
    token(log.acquire(hourly(1)));
    log.release(1);
    log.set_clocks([359_999; 3]);
    assert_eq!(log.acquire(hourly(2)), Err(Refusal::WindowUsed(second(363_600))));
    log.set_clocks([3700; 3]);
    assert_eq!(log.acquire(hourly(3)), Err(Refusal::ClocksWentBack(second(363_600))));
}

#[test]
fn a_waiter_is_judged_by_the_window_in_which_its_turn_comes() {
    let mut log = Log::new();
    log.set_clocks([3700]);
    token(log.acquire(hourly(1)));
    log.set_clocks([7300]);
    assert_eq!([log.acquire(hourly(2)), log.acquire(hourly(3))], [waiting(0), waiting(1)]);
    log.release(1);
    token(log.acquire(hourly(2)));
    assert_eq!(log.acquire(hourly(3)), Err(Refusal::WindowUsed(second(10_800))));
}

#[test]
fn a_recovery_grants_nothing_for_a_while_and_uses_up_the_windows_that_have_begun() {
    let mut log = Log::after([Command::Embargo]);
    log.set_clocks([3700]);
    assert_eq!(log.acquire(wanted(1)), Err(Refusal::Embargoed));
    log.command(Command::Reopen).unwrap();

    assert_eq!(log.acquire(hourly(2)), Err(Refusal::WindowUsed(second(7200))));
    token(log.acquire(wanted(1)));
    log.release(1);
    log.set_clocks([7200]);
    token(log.acquire(hourly(3)));
}

#[test]
fn the_bus_keeps_its_latest_messages_in_order_and_each_once() {
    let mut log = Log::new();
    let ids = |log: &Log, after| Ok::<Vec<_>, u64>(log.state.named().bus().after(after)?.map(|it| it.id).collect());
    assert_eq!([1, 2, 1].map(|ticket| log.publish(ticket, "x")), [1, 2, 1].map(|id| Ok(Done::Published(id))));
    assert_eq!([None, Some(1), Some(9)].map(|after| ids(&log, after)), [Ok(vec![1, 2]), Ok(vec![2]), Ok(vec![])]);

    (3..=1002).for_each(|ticket| _ = log.publish(ticket, "x"));
    assert_eq!([Some(1), Some(2)].map(|after| ids(&log, after)), [Err(3), Ok((3..=1002).collect())]);
    (2000..2100).for_each(|ticket| _ = log.publish(ticket, &"x".repeat(MAX_MESSAGE_BYTES)));
    assert_eq!((log.state.named().bus().queued(), log.state.named().bus().bytes()), (64, Bus::KEPT_BYTES));
}

#[test]
fn a_leader_gives_an_offer_less_time_than_a_lease_and_lengthens_no_lease() {
    let mut log = Log::new();
    let mut agenda = Agenda::default();
    let mut lapsed = |log: &Log, now| {
        agenda.review(&KEY.into());
        agenda.lapsed(log.state.named(), at(now), 9, |hold| hold.lapses_at(at(1000), at(3000), Timing::new(T)))
    };
    (1..=2).for_each(|ticket| _ = log.acquire(wanted(ticket)));
    assert_eq!([lapsed(&log, 5999), lapsed(&log, 6000)], [vec![], vec![log.expiring(1)]]);
    log.release(1);
    assert_eq!([lapsed(&log, 3499), lapsed(&log, 3500)], [vec![], vec![log.expiring(2)]]);
}

/// In how many of its entries a leader lingers over two seconds, if the last renewal comes so far into each wait.
fn lingers(last_came_after: Duration) -> usize {
    let mut linger = Linger::default();
    let lingers = |&millis: &u64| {
        let span = linger.wanted(Timing::DEFAULT, at(millis));
        span.into_iter().for_each(|span| linger.waited(span, last_came_after, at(millis)));
        linger.committed(true, at(millis));
        span.is_some()
    };
    (0..2000).filter(lingers).count()
}

#[test]
fn renewals_are_held_back_only_while_more_keep_coming() {
    assert_eq!([5, 1].map(Duration::from_millis).map(lingers), [1999, 9]);
    let mut linger = Linger::default();
    linger.committed(true, at(0));
    assert_eq!(linger.wanted(Timing::DEFAULT, at(100)), None, "it comes alone");
    linger.committed(false, at(100));
    assert_eq!(linger.wanted(Timing::DEFAULT, at(100)), None, "it may be a new holder's first");
}

/// A caller that reads its clock, sends, and believes whatever reply comes however late.
#[derive(Clone, Debug)]
enum Move {
    Ask(u64),
    StopAndRelease(u64),
    Break,
    /// The leader proposes what has run out.
    Look,
    /// Commits one of the messages that are under way, and perhaps keeps a duplicate of it.
    Commit(prop::sample::Index, bool),
    Pass(u64),
    Restart,
}

fn any_move() -> impl Strategy<Value = Move> {
    prop_oneof![
        6 => (0..4_u64).prop_map(Move::Ask),
        1 => (0..4_u64).prop_map(Move::StopAndRelease),
        1 => Just(Move::Break),
        4 => Just(Move::Look),
        14 => (any::<prop::sample::Index>(), prop::bool::weighted(0.2)).prop_map(|(it, again)| Move::Commit(it, again)),
        4 => prop_oneof![0..30_u64, 0..3000_u64].prop_map(Move::Pass),
        1 => Just(Move::Restart),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_more_callers_than_the_limit_ever_trust_a_key(limit in 1..=2_u32, moves in prop::collection::vec(any_move(), 300)) {
        let (mut log, mut timeline, mut now) = (Log::new(), Timeline::default(), at(0));
        let (mut tickets, mut under_way) = ([0, 1000, 2000, 3000], Vec::new());
        let (mut trusted, mut tokens) = (BTreeMap::new(), BTreeMap::new());
        for step in moves {
            match step {
                Move::Ask(caller) => {
                    let acquire = Acquire { limit, ..wanted(tickets[caller as usize]) };
                    under_way.push((Op::Acquire(KEY.into(), Box::new(acquire)), now));
                }
                Move::StopAndRelease(caller) => {
                    let ticket = Ticket(tickets[caller as usize]);
                    tickets[caller as usize] += 1;
                    trusted.remove(&ticket);
                    under_way.push((Op::Release(KEY.into(), Which::Ticket(ticket)), now));
                }
                Move::Break => under_way.push((Op::Break(KEY.into(), vec![log.state.last_token()], "".into()), now)),
                Move::Look => {
                    let mut agenda = Agenda::default();
                    agenda.review(&KEY.into());
                    let lapses_at = |hold: &Hold| hold.lapses_at(timeline.of(hold.changed, now), at(0), Timing::DEFAULT);
                    under_way.extend(agenda.lapsed(log.state.named(), now, 9, lapses_at).into_iter().map(|op| (op, now)));
                }
                Move::Commit(..) if under_way.is_empty() => {}
                Move::Commit(which, again) => {
                    let which = which.index(under_way.len());
                    let (op, sent) = if again { under_way[which].clone() } else { under_way.remove(which) };
                    let reply = log.op(op.clone());
                    timeline.note(log.index, now);
                    let Op::Acquire(_, acquire) = op else { continue };
                    let caller = tickets.iter_mut().find(|ticket| **ticket == acquire.ticket.0);
                    match (reply, caller) {
                        (Ok(Done::Granted(grant)), Some(_)) => {
                            prop_assert_eq!(*tokens.entry(grant.token).or_insert(acquire.ticket), acquire.ticket);
                            let until = trusted.entry(acquire.ticket).or_insert(sent);
                            *until = grant.timing.deadline(sent).kill_at.max(*until);
                        }
                        (Err(Refusal::Ended), Some(ticket)) => *ticket += 1,
                        _ => {}
                    }
                }
                Move::Pass(millis) => now = now + Duration::from_millis(millis),
                Move::Restart => {
                    log.state = serde_json::from_str(&serde_json::to_string(&log.state).unwrap()).unwrap();
                    timeline = Timeline::default();
                    timeline.note(log.index, now);
                }
            }
            prop_assert!(trusted.values().filter(|until| **until > now).count() <= limit as usize);
        }
    }

    #[test]
    fn no_true_window_is_granted_twice_while_one_clock_is_wrong(
        steps in prop::collection::vec((0..8_i64, prop_oneof![-3..=3_i64, -9000..9000_i64], 2..=4_usize), 200)
    ) {
        let (mut log, mut now, mut used) = (Log::new(), 100_000, BTreeSet::new());
        for (ticket, (passed, error, heard)) in (0..).zip(steps) {
            now += passed;
            log.clocks = Clocks::agreed([now + error, now, now, now][..heard].iter().map(|it| second(*it)).collect());
            if log.acquire(Acquire { once_per: Some(Duration::from_secs(10)), ..wanted(ticket) }).is_ok() {
                prop_assert!(used.insert(now / 10), "twice at {now}");
            }
            log.release(ticket);
        }
        prop_assert!(used.len() > 20);
    }

    #[test]
    fn the_timeline_is_never_early_and_hardly_late(gaps in prop::collection::vec(prop_oneof![0..30_u64, 0..20_000_u64], 200)) {
        let arrivals: Vec<u64> = gaps.iter().scan(0, |now, gap| { *now += gap; Some(*now) }).collect();
        let (mut timeline, now) = (Timeline::default(), at(arrivals[199]));
        (0..).zip(&arrivals).for_each(|(index, arrival)| timeline.note(index, at(*arrival)));
        for (index, &arrival) in (0..).zip(&arrivals) {
            let said = timeline.of(index, now);
            prop_assert!(at(arrival) <= said && (said <= at(arrival + 20) || said + Timing::MAX_TTL <= now));
        }
    }
}
