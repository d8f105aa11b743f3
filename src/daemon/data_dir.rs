//! A node's data directory.
//!
//! All that makes a node is in one folder, `node`, which is filled under another name and then renamed.
//! A crash in `init` or `join` therefore leaves either a whole node or none.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use tenure_client::SOCKET;
use tenure_lease::{NodeId, NodeRef, Span};
use tenure_migrations::Format;
use tenure_raft_store::{OpenError, RocksDisk, Store};
use tokio::net::UnixListener;

use super::address::Address;
use super::authority::{Certificate, SigningKeys};
use crate::catalog::Trust;

const NODE: &str = "node";
const UNFINISHED_NODE: &str = "node.unfinished";
const IDENTITY: &str = "identity.json";
const DISOWNED: &str = "disowned";
const STORE: &str = "store";

/// No `Debug`: it holds keys.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub cluster_id: String,
    pub node: NodeRef,
    pub address: Address,
    /// The cluster's nodes when this one joined.
    pub seeds: BTreeMap<NodeId, String>,
    pub trust: Trust,
    pub signing_keys: SigningKeys,
    pub certificate_lifetime: Span,
    pub certificate: Certificate,
    /// PEM.
    pub key: String,
}

/// Held by one process at a time.
pub struct DataDir {
    path: PathBuf,
    /// Also the lock, so that locking creates nothing.
    handle: File,
    /// Made by this process, and to be removed again if nothing comes of it.
    is_new: bool,
}

impl DataDir {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let is_new = !path.exists();
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        created.with_context(|| format!("cannot create the data directory {}", path.display()))?;
        let mut dir = Self::open(path)?;
        dir.is_new = is_new;
        Ok(dir)
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let handle = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(no_node(path)),
            opened => opened.with_context(|| format!("cannot open the data directory {}", path.display()))?,
        };
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), handle, is_new: false }),
            Err(fs::TryLockError::WouldBlock) => bail!(
                "the data directory {} is in use by another tenure process; stop that, or choose another --data-dir",
                path.display()
            ),
            Err(fs::TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    pub fn has_node(&self) -> bool {
        self.path.join(NODE).exists()
    }

    pub fn identity(&self) -> anyhow::Result<Identity> {
        if !self.has_node() {
            return Err(no_node(&self.path));
        }
        let path = self.path.join(NODE).join(IDENTITY);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save_identity(&self, identity: &Identity) -> anyhow::Result<()> {
        write_private(&self.path.join(NODE), IDENTITY, &serde_json::to_vec_pretty(identity)?)
    }

    /// Why this node may never start again, if so.
    pub fn disowned(&self) -> anyhow::Result<Option<String>> {
        let path = self.path.join(NODE).join(DISOWNED);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn disown(&self, why: &str) -> anyhow::Result<()> {
        write_private(&self.path.join(NODE), DISOWNED, why.as_bytes())
    }

    pub fn open_store(&self) -> Result<RocksDisk, OpenError> {
        RocksDisk::open(&self.path.join(NODE).join(STORE))
    }

    pub fn begin_node(&self, format: Format) -> anyhow::Result<RocksDisk> {
        let unfinished = self.path.join(UNFINISHED_NODE);
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished)?;
        }
        DirBuilder::new()
            .mode(0o700)
            .create(&unfinished)
            .with_context(|| format!("cannot write in {}", self.path.display()))?;
        Ok(RocksDisk::create_in_format(&unfinished.join(STORE), format)?)
    }

    /// Returns where a node that was here before has been moved to.
    pub fn finish_node(&self, identity: &Identity) -> anyhow::Result<Option<PathBuf>> {
        let unfinished = self.path.join(UNFINISHED_NODE);
        write_private(&unfinished, IDENTITY, &serde_json::to_vec_pretty(identity)?)?;

        let set_aside = self.has_node().then(|| self.path.join(format!("{NODE}.replaced-by-{}", identity.node.id)));
        if let Some(set_aside) = &set_aside {
            fs::rename(self.path.join(NODE), set_aside)?;
        }
        fs::rename(unfinished, self.path.join(NODE))?;
        self.handle.sync_all()?;
        if let Some(old_keys) = set_aside.as_ref().map(|dir| dir.join(IDENTITY)).filter(|path| path.exists()) {
            // The CA's key may be among them, and the new node may be one that must not have it.
            fs::remove_file(old_keys)?;
        }
        Ok(set_aside)
    }

    /// Bound inside the private `node` folder and then moved, so that it is never open to others.
    pub fn bind_socket(&self) -> anyhow::Result<UnixListener> {
        let (private, public) = (self.path.join(NODE).join("sock"), self.path.join(SOCKET));
        let bind = || {
            std::os::unix::net::SocketAddr::from_pathname(&public)?;
            if private.exists() {
                fs::remove_file(&private)?;
            }
            let listener = UnixListener::bind(&private)?;
            fs::set_permissions(&private, Permissions::from_mode(0o600))?;
            fs::rename(&private, &public).map(|()| listener)
        };
        bind().with_context(|| format!("cannot listen on {}", public.display()))
    }

    pub fn remove_socket(&self) {
        _ = fs::remove_file(self.path.join(SOCKET));
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(self.path.join(UNFINISHED_NODE));
        if self.is_new {
            // Fails, as it should, once there is a node in it.
            _ = fs::remove_dir(&self.path);
        }
    }
}

/// A node that is not running, to be read and not changed. No agent can start while this lives.
pub struct Stopped {
    pub name: String,
    pub store: Store,
    /// What an agent would refuse the store for.
    pub damage: Option<String>,
}

pub fn open_stopped(path: &Path) -> anyhow::Result<Stopped> {
    let identity = fs::read(path.join(NODE).join(IDENTITY)).map_err(|error| match error.kind() {
        ErrorKind::NotFound => no_node(path),
        _ => anyhow::anyhow!("cannot read {}: {error}", path.display()),
    });
    let Identity { node, .. } = serde_json::from_slice(&identity?)?;
    let (disk, damage) = RocksDisk::open_read_only(&path.join(NODE).join(STORE)).map_err(|error| match error {
        OpenError::InUse(_) => {
            anyhow::anyhow!("an agent is running in {}; leave out --offline, or stop it", path.display())
        }
        other => other.into(),
    })?;
    Ok(Stopped { name: node.name, store: Store::new(Arc::new(disk)), damage })
}

/// Durable on return, and a crash leaves the old contents or the new.
pub fn write_private(dir: &Path, name: &str, contents: &[u8]) -> anyhow::Result<()> {
    let (path, next) = (dir.join(name), dir.join(format!("{name}.next")));
    let write = || {
        // One that is there already may be open to others, or a link.
        _ = fs::remove_file(&next);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&next)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&next, &path)?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn no_node(path: &Path) -> anyhow::Error {
    anyhow::anyhow!(
        "there is no node in {}; run `tenure init` to make a new cluster, or `tenure join` to enter one \
         (with --replace if this node has lost its data)",
        path.display()
    )
}
