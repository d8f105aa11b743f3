//! Where the time of one takeover goes, beside the time that Docker alone needs to start a container.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use tenure_integration::bed::{Bed, Host, IMAGE, now, wait_for};
use tenure_integration::judge::{Judge, Run};
use tenure_lease::{Moment, Timing};

use crate::page::Section;
use crate::systems::tenure;

const TAKEOVERS: usize = 9;
const STEPS: [&str; 6] = [
    "Waiting out the lease: from the last renewal until the grant is proposed",
    "Raft: the grant is committed, and reaches the successor",
    "Raft: its claim is committed",
    "Arming the watchdog",
    "Starting the container, until its first line",
    "All but the lease's ttl",
];

pub fn measure(most_trials: usize) -> Section {
    let cluster = (tenure::talkative().form)(true);
    let bed = cluster.bed();
    let (mut takeovers, mut plain_starts) = (Vec::new(), Vec::new());
    for done in 0..TAKEOVERS.min(most_trials) {
        let old = cluster.await_steady();
        let holder = bed.host(&old.node);
        plain_starts.push(plain_start(bed, holder, done));
        holder.power_off();
        let new = bed.await_run(done + 1);
        takeovers.push(steps(bed.host(&new.node), &old, &new));
        holder.boot();
    }
    takeovers.sort_by_key(|steps| steps[STEPS.len() - 1]);
    plain_starts.sort();

    let picks = [takeovers.len() / 2, takeovers.len() - 1];
    let row = |what: &str, time: &dyn Fn(usize) -> Duration| {
        let [median, worst] = picks.map(|pick| format!("{:.1} ms", time(pick).as_secs_f64() * 1000.));
        [what.to_owned(), median, worst]
    };
    let rows = STEPS.iter().enumerate().map(|(step, what)| row(what, &|pick| takeovers[pick][step]));
    let docker = row("For comparison, Docker alone starts the same container", &|pick| plain_starts[pick]);
    let mut section = Section::default();
    section.table(["Step", &format!("The median of {}", takeovers.len()), "The worst"], rows.chain([docker]));
    section
}

/// As [`STEPS`] lists them. All test hosts have one wall clock.
fn steps(successor: &Host, old: &Run, new: &Run) -> [Duration; STEPS.len()] {
    let log = successor.raft_log();
    let renews = |index: usize, run: &Run| log[index].kind == "renew" && log[index].token == run.token;
    let claim = (0..log.len()).find(|&index| renews(index, new)).expect("the log has the claim");
    let grant = (0..claim).rfind(|&index| log[index].kind == "grant").expect("the log has the grant");
    let renewal = (0..grant).rfind(|&index| renews(index, old)).expect("the log has the last renewal");
    let [renewed, granted, claimed] =
        [renewal, grant, claim].map(|index| log[index].at.expect("a proposal has a time"));
    let [committed, armed] =
        ["the claim is committed", "the watchdog is armed"].map(|words| logged_at(successor, words));
    let running = wall_time(new.first);
    let spans = [
        (renewed, granted),
        (granted, claimed),
        (claimed, committed),
        (committed, armed),
        (armed, running),
        (renewed + Timing::DEFAULT.ttl(), running),
    ];
    spans.map(|(from, to)| to.duration_since(from).try_into().expect("the steps come in order"))
}

/// The latest such line.
fn logged_at(host: &Host, words: &str) -> Timestamp {
    let log = host.logged();
    let time = log.lines().rfind(|line| line.contains(words)).and_then(|line| line.split(' ').next()?.parse().ok());
    time.unwrap_or_else(|| panic!("the agent on {} did not log {words:?}", host.name()))
}

fn wall_time(moment: Moment) -> Timestamp {
    Timestamp::now() - now().since(moment)
}

/// From the request that `docker start` sends, so that the time which that program takes to load is left out.
fn plain_start(bed: &Bed, host: &Host, number: usize) -> Duration {
    let trail = bed.shared_dir().join(format!("plain-{number}"));
    File::create_new(&trail).expect("the trail is made");
    let (dockerd, mount) = (host.dockerd(), format!("{0}:{0}", bed.shared_dir().display()));
    let id = dockerd.docker(&["create", "--volume", &mount, IMAGE, "/workload", &trail.to_string_lossy()]).succeeds();
    // Like a standby, it has been there for a while.
    sleep(Duration::from_secs(1));

    let asked_at = now();
    let mut socket = UnixStream::connect(dockerd.socket()).expect("dockerd listens");
    let request = format!("POST /containers/{}/start HTTP/1.1\r\nHost: docker\r\n\r\n", id.trim());
    socket.write_all(request.as_bytes()).expect("dockerd takes the request");
    let run = wait_for("the container runs", || {
        let mut judge = Judge::default();
        judge.read(&fs::read_to_string(&trail).ok()?).ok()?;
        judge.verdict().runs().first().cloned()
    });
    dockerd.docker(&["rm", "--force", id.trim()]).succeeds();
    run.first.since(asked_at)
}
