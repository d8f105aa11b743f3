//! Tenure, with a container as its workload.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use tenure_integration::bed::{AGENT_PORT, Bed, Host, LEADER_STAYS, LiveRestore, LongLink, Signal, wait_for};
use tenure_integration::judge::Run;
use tenure_lease::{Span, Timing};

use super::{Class, Cluster, Pace, System};

pub const WITNESS_ROUND_TRIP: Duration = Duration::from_millis(80);

struct TenureCluster {
    bed: Bed,
    holder_leads: bool,
    _witness_link: Option<LongLink>,
}

pub fn at_defaults() -> System {
    on_three_hosts("Tenure", Class::Defaults, Timing::DEFAULT, |_| {})
}

pub fn tuned() -> System {
    on_three_hosts("Tenure, 500 ms", Class::Tuned, Timing::new(Duration::from_millis(500)), |_| {})
}

/// Its agents have the priority that they would have anywhere else.
pub fn unfavoured() -> System {
    on_three_hosts("Tenure", Class::Defaults, Timing::DEFAULT, Host::favour_no_daemon)
}

/// Its agents log the steps of a start.
pub fn talkative() -> System {
    let prepare = |host: &Host| host.filter_agent_log("info,openraft=off,tenure::agent=debug");
    on_three_hosts("Tenure", Class::Defaults, Timing::DEFAULT, prepare)
}

fn on_three_hosts(name: &'static str, class: Class, timing: Timing, prepare: fn(&Host)) -> System {
    system(name, class, timing, move |arguments| {
        let bed = Bed::with_dockerds(&["a", "b", "c"]);
        bed.all_hosts().iter().for_each(prepare);
        bed.form_cluster(arguments);
        bed.hosts::<3>()[0].apply(&bed.container_policy().ttl(timing.ttl()));
        (bed, None)
    })
}

/// Two candidates side by side, so that the witness is in every quorum once one of them is dead.
pub fn with_far_witness() -> System {
    system("Tenure, far witness", Class::Defaults, Timing::DEFAULT, |arguments| {
        let bed = Bed::new(&["a", "b", "witness"]);
        let [a, b, witness] = bed.hosts();
        let link = bed.move_away(witness, WITNESS_ROUND_TRIP);
        [a, b].iter().for_each(|host| host.dockerd().start(LiveRestore::Off));
        bed.form_cluster_with(|host| {
            let runtime = if host.name() == witness.name() { "--runtime=none" } else { "--runtime=docker" };
            host.start_agent(&[arguments, &[runtime]].concat());
        });
        let (began, address) = (Instant::now(), (witness.ip(), AGENT_PORT));
        a.in_network(|| TcpStream::connect(address)).expect("the witness listens");
        assert!(began.elapsed() >= WITNESS_ROUND_TRIP, "the witness is not as far away as it should be");
        a.apply(&bed.container_policy().candidates(&["a", "b"]));
        (bed, Some(link))
    })
}

fn system(
    name: &'static str,
    class: Class,
    timing: Timing,
    deploy: impl Fn(&[&str]) -> (Bed, Option<LongLink>) + Sync + 'static,
) -> System {
    let ttl = timing.ttl();
    let form = move |holder_leads| -> Box<dyn Cluster> {
        let (bed, _witness_link) = deploy(if holder_leads { &[] } else { &[LEADER_STAYS] });
        Box::new(TenureCluster { bed, holder_leads, _witness_link })
    };
    System {
        name,
        class,
        version_command: ["tenure", "--version"],
        runtime: "Docker container",
        settings: (timing != Timing::DEFAULT).then(|| format!(r#"lease_ttl = "{}""#, Span(ttl))).into_iter().collect(),
        pace: Pace {
            cycle: 2 * timing.renew_every(),
            takeover_within: Duration::from_secs(30),
            watch_for: ttl + Duration::from_secs(3),
        },
        form: Box::new(form),
    }
}

impl Cluster for TenureCluster {
    fn bed(&self) -> &Bed {
        &self.bed
    }

    fn await_steady(&self) -> Run {
        let run = wait_for("a copy has run", || self.bed.verdict().runs().last().cloned());
        self.bed.await_settled(&run);
        if self.holder_leads {
            self.bed.await_holder_leading(self.bed.host(&run.node));
        } else {
            self.bed.lead_from_elsewhere(&run);
        }
        run
    }

    fn leader(&self) -> Option<&Host> {
        Some(self.bed.host(&self.bed.all_hosts()[0].leader()?))
    }

    fn hang_supervisor(&self, holder: &Host) {
        holder.signal_agent(Signal::STOP);
    }
}
