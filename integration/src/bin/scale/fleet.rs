//! Many process policies on one bed. Each copy notes its start in a shared file, and then sleeps.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt};
use tenure_client::types::PlacementState;
use tenure_client::{Client, Error, Read};
use tenure_integration::bed::{Bed, Host, wait_until};
use tenure_lease::audit::Event;
use tenure_lease::settings::{Process, Settings};

const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
const WORKLOAD: &str = r#"echo "$TENURE_POLICY $TENURE_NODE" >>"$0" && exec sleep infinity"#;
const REQUESTS_AT_ONCE: usize = 4;

pub struct Fleet {
    pub bed: Bed,
    pub nodes: &'static [&'static str],
    pub policies: Vec<String>,
    starts: PathBuf,
    runtime: tokio::runtime::Runtime,
}

impl Fleet {
    /// Every node is a candidate of every policy, and the first choice of an equal share.
    pub fn deploy(policies: usize, voters: usize) -> Self {
        let nodes = &NAMES[..voters];
        let bed = Bed::process_cluster(nodes, &[]);
        let starts = bed.shared_dir().join("starts");
        fs::write(&starts, "").expect("the shared directory is writable");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let policies = (0..policies).map(|number| format!("p{number}")).collect();
        let fleet = Self { bed, nodes, policies, starts, runtime };

        let command = ["sh", "-c", WORKLOAD, &fleet.starts.to_string_lossy()].map(String::from);
        fleet.for_each(fleet.host(0), async |client, number, name| {
            let candidates = nodes.iter().cycle().skip(number % voters).take(voters).map(ToString::to_string).collect();
            let process = Some(Process { command: command.to_vec(), ..Process::default() });
            client.apply(&Settings { candidates, process, ..Settings::named(name) }, false).await
        });
        fleet.await_settled();
        fleet
    }

    pub fn host(&self, position: usize) -> &Host {
        self.bed.host(self.nodes[position])
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.nodes.iter().map(|name| self.bed.host(name))
    }

    fn for_each<T>(&self, host: &Host, ask: impl AsyncFn(&Client, usize, &str) -> Result<T, Error>) -> Vec<T> {
        let client = Client::local(&host.data_dir()).expect("a client");
        let policies = futures::stream::iter(self.policies.iter().enumerate());
        let answers = policies.map(|(number, name)| ask(&client, number, name)).buffered(REQUESTS_AT_ONCE);
        self.runtime.block_on(answers.try_collect()).expect("the agent answers")
    }

    /// Changes the first policy that many times, in a way that restarts nothing.
    pub fn lengthen_log(&self, changes: u64) {
        let client = Client::local(&self.host(0).data_dir()).expect("a client");
        let changing = async {
            let mut settings = client.policy(&self.policies[0], Read::Linearizable).await?.settings;
            for change in 0..changes {
                settings.stop_grace.0 = std::time::Duration::from_secs(1 + change % 2);
                client.apply(&settings, false).await?;
            }
            Ok::<_, Error>(())
        };
        self.runtime.block_on(changing).expect("the agent answers");
    }

    /// Every copy runs, has its standbys, and is on the node that leads its group.
    pub fn await_settled(&self) {
        wait_until("every policy is settled", || {
            let settled = self.for_each(self.host(0), async |client, _, name| {
                let (Ok(policy), Ok(raft)) =
                    (client.policy(name, Read::Linearizable).await, client.raft_status(name).await)
                else {
                    return Ok(false);
                };
                let standbys = policy.placements.iter().filter(|it| it.state == PlacementState::Standby).count();
                let holder = &policy.lease.holders[0];
                Ok(holder.ready && raft.leader == holder.holder_node_id && standbys >= 2)
            });
            !settled.contains(&false)
        });
    }

    /// For each policy, the nodes on which its copies have started, by the copies' own word.
    pub fn starts(&self) -> BTreeMap<String, Vec<String>> {
        let mut starts = BTreeMap::<_, Vec<_>>::new();
        let text = fs::read_to_string(&self.starts).expect("the file was made");
        for (policy, node) in text.lines().filter_map(|line| line.split_once(' ')) {
            starts.entry(policy.to_owned()).or_default().push(node.to_owned());
        }
        starts
    }

    pub fn start_count(&self) -> usize {
        self.starts().values().map(Vec::len).sum()
    }

    pub fn terms(&self, asked: &Host) -> Vec<u64> {
        self.for_each(asked, async |client, _, name| Ok(client.raft_status(name).await?.term))
    }

    pub fn events(&self, asked: &Host) -> Vec<Vec<Event>> {
        self.for_each(asked, async |client, _, name| Ok(client.events(name, None, Read::Linearizable).await?.events))
    }
}
