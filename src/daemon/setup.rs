//! `tenure init` and `tenure join`: making a node.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rcgen::{KeyPair, PublicKeyData};
use tenure_lease::settings::check_name;
use tenure_lease::{NodeRef, Span};
use tenure_migrations::Format;
use tenure_raft_store::Store;

use super::address::Address;
use super::authority::{SigningKeys, new_key};
use super::data_dir::{DataDir, Identity};
use super::enrollment::{Invitation, Welcome, check_host_id};
use crate::agent::found_cluster;
use crate::catalog::{Applicant, Fingerprint, Trust};
use crate::clock::SystemClock;

const MACHINE_ID: &str = "/etc/machine-id";

#[derive(clap::Args, Clone, Debug)]
pub struct NodeOptions {
    /// This node's name, as policies will list it
    #[arg(long)]
    name: String,
    /// Where other nodes reach this one: a DNS name or IP address, and a port (default 7400). A node that joins without
    /// one is reached only through relays
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// The physical host; nodes on one host share one vote [default: the machine id]
    #[arg(long)]
    host_id: Option<String>,
}

#[derive(clap::Args, Clone, Debug)]
pub struct InitOptions {
    #[command(flatten)]
    pub(super) node: NodeOptions,
    /// How long the nodes' certificates last; each is renewed half way
    #[arg(long, default_value = "90d", value_parser = certificate_lifetime, value_name = "DURATION")]
    certificate_lifetime: Span,
    /// Start in an older format, so that nodes can run the previous release until `tenure upgrade finalize`
    #[arg(long, default_value_t = Format::NEWEST.0, value_name = "NUMBER")]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(Format::FIRST.0)..=i64::from(Format::NEWEST.0)))]
    format: u32,
}

fn certificate_lifetime(text: &str) -> Result<Span, String> {
    let lifetime: Span = text.to_owned().try_into()?;
    let is_allowed = (Duration::from_secs(5)..=Duration::from_hours(3650 * 24)).contains(&lifetime.0);
    if is_allowed { Ok(lifetime) } else { Err("it must be from 5s to 3650d".into()) }
}

#[derive(clap::Args, Clone, Debug)]
pub struct JoinOptions {
    #[command(flatten)]
    pub(super) node: NodeOptions,
    /// Take the place of the node of this name, which has lost its data and is not running
    #[arg(long)]
    pub(super) replace: bool,
    /// From `tenure token create`
    #[arg(env = "TENURE_JOIN_TOKEN", hide_env_values = true)]
    pub(super) token: String,
}

impl NodeOptions {
    fn founders_address(&self) -> anyhow::Result<Address> {
        self.advertise
            .clone()
            .context("the first node needs an address for others to join at; give --advertise HOST:PORT")
    }

    pub(super) fn address(&self) -> Address {
        self.advertise.clone().unwrap_or_default()
    }

    pub(super) fn applicant(&self, key: &KeyPair, replaces: bool) -> anyhow::Result<Applicant> {
        check_name(&self.name).map_err(|error| anyhow!(error))?;
        let host_id = match &self.host_id {
            Some(given) => given.trim().to_owned(),
            None => machine_id()?,
        };
        check_host_id(&host_id).map_err(|error| anyhow!(error))?;
        Ok(Applicant {
            name: self.name.clone(),
            address: self.address().to_string(),
            host_id,
            host_id_is_explicit: self.host_id.is_some(),
            key: Fingerprint::of(&key.subject_public_key_info()),
            replaces,
        })
    }
}

pub fn machine_id() -> anyhow::Result<String> {
    let id = std::fs::read_to_string(MACHINE_ID).ok().map(|id| id.trim().to_owned()).filter(|id| !id.is_empty());
    id.with_context(|| format!("{MACHINE_ID} is missing or empty; name this host with --host-id"))
}

fn require_no_node(dir: &DataDir, path: &Path) -> anyhow::Result<()> {
    if dir.has_node() {
        let name = dir.identity().map_or_else(|_| "a node".to_owned(), |identity| format!("node {}", identity.node));
        bail!("{} already holds {name}; start it with `tenure agent`, or choose another --data-dir", path.display());
    }
    Ok(())
}

/// What the first node of a cluster is given, be the cluster new or restored.
pub(super) struct Charter {
    pub cluster_id: String,
    pub trust: Trust,
    pub signing_keys: SigningKeys,
    pub certificate_lifetime: Span,
    pub format: Format,
}

impl Charter {
    /// Makes the node in `path`. `fill` writes the first entries of its store.
    pub(super) fn found(
        self,
        path: &Path,
        options: &NodeOptions,
        fill: impl AsyncFnOnce(Store, Applicant) -> anyhow::Result<NodeRef>,
    ) -> anyhow::Result<NodeRef> {
        let Self { cluster_id, trust, signing_keys, certificate_lifetime, format } = self;
        let (address, key) = (options.founders_address()?, new_key()?);
        let founder = options.applicant(&key, false)?;
        let signer = signing_keys.signer(&trust.current).context("the CA's key is missing")?;
        let dir = DataDir::create(path)?;
        require_no_node(&dir, path)?;

        let store = Store::new(Arc::new(dir.begin_node(format)?));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let node = runtime.block_on(fill(store, founder))?;
        // Its tasks hold the store, which must be closed before its folder is moved.
        drop(runtime);

        dir.finish_node(&Identity {
            certificate: signer.certify(&node, address.clone(), &key, certificate_lifetime.0)?,
            certificate_lifetime,
            key: key.serialize_pem(),
            trust,
            signing_keys,
            address,
            seeds: BTreeMap::new(),
            cluster_id,
            node: node.clone(),
        })?;
        Ok(node)
    }
}

/// Returns what to tell the user.
pub fn init(path: &Path, options: &InitOptions) -> anyhow::Result<String> {
    let &InitOptions { node: ref options, certificate_lifetime, format } = options;
    let cluster_id = hex::encode(rand::random::<[u8; 8]>());
    let (signing_keys, trust) = SigningKeys::found(&cluster_id)?;
    let charter = Charter { cluster_id, trust, signing_keys, certificate_lifetime, format: Format(format) };
    charter.found(path, options, async |store, founder| found_cluster(Arc::new(SystemClock), store, founder).await)?;
    Ok(format!(
        "Made a cluster with node {} in {}.\nStart it with `tenure agent`, then let others in with `tenure token create`.",
        options.name,
        path.display()
    ))
}

/// Returns what to tell the user.
#[tokio::main(flavor = "current_thread")]
pub async fn join(path: &Path, options: &JoinOptions) -> anyhow::Result<String> {
    let invitation: Invitation = options.token.parse()?;
    let key = new_key()?;
    let applicant = options.node.applicant(&key, options.replace)?;
    let dir = DataDir::create(path)?;
    if !options.replace {
        require_no_node(&dir, path)?;
    } else if let Some(other) = dir.identity().ok().filter(|identity| identity.node.name != applicant.name) {
        bail!("{} holds node {}, not {}; choose another --data-dir", path.display(), other.node, applicant.name);
    }
    // Before the token is spent, in case the directory cannot be written. The first peer that is heard raises
    // the format, while a store that began too high would finalize the whole cluster.
    drop(dir.begin_node(Format::FIRST)?);

    let Welcome { cluster_id, node, issued, certificate_lifetime, seeds } = invitation.redeem(applicant, &key).await?;
    let identity = Identity {
        cluster_id,
        node,
        address: options.node.address(),
        seeds,
        trust: issued.trust,
        signing_keys: SigningKeys::default(),
        certificate_lifetime,
        certificate: issued.certificate,
        key: key.serialize_pem(),
    };
    let set_aside = dir.finish_node(&identity)?;
    let old_data = set_aside.map(|path| format!("\nIts old data is in {}, and can be deleted.", path.display()));
    Ok(format!("Node {} has joined. Start it with `tenure agent`.{}", identity.node, old_data.unwrap_or_default()))
}
