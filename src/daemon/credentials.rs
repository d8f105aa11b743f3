//! A running node's keys and certificates, in step on disk and in TLS. Open connections never notice a change.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::data_dir::{DataDir, Identity};
use crate::catalog::Trust;
use crate::peer::tls::Tls;

pub struct Credentials {
    dir: Arc<DataDir>,
    identity: Mutex<Arc<Identity>>,
    pub tls: watch::Sender<Tls>,
    /// Held while the disk is written, which readers must not wait for.
    writing: Mutex<()>,
}

impl Identity {
    fn tls(&self) -> anyhow::Result<Tls> {
        Tls::new(&self.trust, &self.certificate.pem, &self.key)
    }

    /// Never goes back to an older trust, and drops the keys of the CAs that are left behind.
    pub(super) fn learn(&mut self, trust: Trust) {
        if trust.version > self.trust.version {
            self.signing_keys.0.retain(|&generation, _| generation >= trust.oldest().generation);
            self.trust = trust;
        }
    }
}

impl Credentials {
    pub fn new(dir: Arc<DataDir>, identity: Identity) -> anyhow::Result<Self> {
        let tls = watch::Sender::new(identity.tls()?);
        Ok(Self { dir, identity: Arc::new(identity).into(), tls, writing: Mutex::default() })
    }

    pub fn identity(&self) -> Arc<Identity> {
        self.identity.lock().clone()
    }

    pub fn tls(&self) -> Tls {
        self.tls.borrow().clone()
    }

    /// Durable on return. It runs to its end even if the caller gives up, so that disk and memory agree.
    pub async fn update(self: &Arc<Self>, change: impl FnOnce(&mut Identity) + Send + 'static) -> anyhow::Result<()> {
        let this = self.clone();
        let updating = tokio::task::spawn_blocking(move || {
            let _writing = this.writing.lock();
            let mut identity = Identity::clone(&this.identity());
            change(&mut identity);
            let tls = identity.tls()?;
            this.dir.save_identity(&identity)?;
            this.tls.send_replace(tls);
            *this.identity.lock() = Arc::new(identity);
            Ok(())
        });
        updating.await?
    }
}
