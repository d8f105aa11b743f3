//! One request each, to one node.

use reqwest::Method;
use tenure_lease::{Span, Token};

use crate::types::{
    AcquireRequest, BreakRequest, Bus, LeaseGrant, LeaseList, MessagePage, NamedLease, PublishRequest, Published,
    ReleaseRequest, RenewRequest, RunPlace,
};
use crate::{Client, Error, Read};

impl Client {
    fn on_lease(&self, policy: &str, key: &str, verb: &str) -> reqwest::RequestBuilder {
        self.request(Method::POST, &["policies", policy, "leases", key, verb])
    }

    /// Nothing renews the lease. [`crate::Leases::acquire`] does.
    pub async fn acquire(&self, policy: &str, key: &str, request: &AcquireRequest) -> Result<LeaseGrant, Error> {
        self.fetch(self.on_lease(policy, key, "acquire").json(request)).await
    }

    pub async fn renew(&self, policy: &str, key: &str, token: Token) -> Result<LeaseGrant, Error> {
        self.fetch(self.on_lease(policy, key, "renew").json(&RenewRequest { token })).await
    }

    pub async fn release(&self, policy: &str, key: &str, request: &ReleaseRequest) -> Result<(), Error> {
        self.send(self.on_lease(policy, key, "release").json(request)).await.map(drop)
    }

    /// Returns once renewals are refused. The key passes on when its holder releases it or runs out.
    pub async fn break_lease(&self, policy: &str, key: &str, token: Option<Token>) -> Result<NamedLease, Error> {
        self.fetch(self.on_lease(policy, key, "break").json(&BreakRequest { token })).await
    }

    pub async fn lease(&self, policy: &str, key: &str, read: Read) -> Result<NamedLease, Error> {
        self.fetch(self.request(Method::GET, &["policies", policy, "leases", key]).query(&read.query())).await
    }

    pub async fn leases(&self, policy: &str, after: Option<&str>, read: Read) -> Result<LeaseList, Error> {
        let request = self.request(Method::GET, &["policies", policy, "leases"]);
        self.fetch(request.query(&[("after", after)]).query(&read.query())).await
    }

    pub async fn publish(&self, policy: &str, request: &PublishRequest) -> Result<Published, Error> {
        self.fetch(self.request(Method::POST, &["policies", policy, "bus", "messages"]).json(request)).await
    }

    /// If there are none after the cursor, waits up to `wait` for one.
    pub async fn messages(
        &self,
        policy: &str,
        after: Option<u64>,
        wait: Option<Span>,
        read: Read,
    ) -> Result<MessagePage, Error> {
        let request = self.request(Method::GET, &["policies", policy, "bus", "messages"]).query(&[("after", after)]);
        self.fetch(request.query(&[("wait", wait)]).query(&read.query())).await
    }

    pub async fn bus(&self, policy: &str, read: Read) -> Result<Bus, Error> {
        self.fetch(self.request(Method::GET, &["policies", policy, "bus"]).query(&read.query())).await
    }

    /// For `tenure run`, over the local socket.
    pub async fn reserve_run(&self) -> Result<RunPlace, Error> {
        self.fetch(self.request(Method::POST, &["runs"])).await
    }
}
