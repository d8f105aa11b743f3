//! Taking a policy out of lease mode, and back.

use reqwest::Method;

use crate::types::{BackendFailover, DisableRequest, NodeDown, Remark};
use crate::{Client, Error};

impl Client {
    /// Like `enable`, this returns once the wish is committed. The mode follows.
    pub async fn disable(&self, name: &str, request: &DisableRequest) -> Result<(), Error> {
        self.send(self.request(Method::POST, &["policies", name, "disable"]).json(request)).await.map(drop)
    }

    pub async fn enable(&self, name: &str, remark: &Remark) -> Result<(), Error> {
        self.send(self.request(Method::POST, &["policies", name, "enable"]).json(remark)).await.map(drop)
    }

    /// Gives a slot of a legacy policy to the next candidate. Fails with `conflict` unless that is called for.
    pub async fn fail_over(&self, name: &str, request: &BackendFailover) -> Result<(), Error> {
        self.send(self.request(Method::POST, &["policies", name, "failover"]).json(request)).await.map(drop)
    }

    /// Says that the node's host is off. If it is not, two copies may run.
    pub async fn declare_down(&self, node: &str, remark: &Remark) -> Result<NodeDown, Error> {
        self.fetch(self.request(Method::POST, &["nodes", node, "down"]).json(remark)).await
    }
}
