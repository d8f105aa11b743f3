//! Every policy as it is now, from one watch.

use std::collections::BTreeMap;

use tenure_client::types::{Notice, Policy, Synced};
use tenure_client::{Client, Error};
use tokio::sync::watch::Sender;

use super::Agents;
use super::trouble::Trouble;

/// By name. One that cannot be read is left out, and so are all while no agent answers.
pub type Policies = BTreeMap<String, Policy>;

pub async fn follow(agents: &Agents, known: &Sender<Policies>) -> ! {
    let mut trouble = Trouble::with("watch");
    loop {
        let broken = agents.ask(async |client| mirror(client, known, &mut trouble).await).await;
        known.send_replace(Policies::new());
        trouble.outlast(broken).await;
    }
}

async fn mirror(client: &Client, known: &Sender<Policies>, trouble: &mut Trouble) -> Result<(), Error> {
    let (mut watch, mut round) = (client.watch(None), BTreeMap::new());
    loop {
        match watch.next().await? {
            Notice::Policy(policy) => _ = round.insert(policy.settings.name.clone(), Some(*policy)),
            Notice::Unavailable(policy) => _ = round.insert(policy.name, None),
            Notice::Audit(_) => {}
            Notice::Synced(Synced { names }) => {
                known.send_modify(|known| {
                    for (name, policy) in std::mem::take(&mut round) {
                        known.remove(&name);
                        known.extend(policy.map(|policy| (name, policy)));
                    }
                    names.inspect(|names| known.retain(|name, _| names.binary_search(name).is_ok()));
                });
                trouble.outlast(Ok::<_, Error>(())).await;
            }
        }
    }
}
