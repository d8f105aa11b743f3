//! Creating, changing and deleting a policy.

use tenure_client::types::{Applied, Change};
use tenure_lease::named::DEFAULT_POLICY;
use tenure_lease::settings::{Invalid, Settings, did_you_mean};
use tenure_lease::voters::majority;
use tenure_lease::{Command, GroupId, NodeRef, PolicyState, Rejection, Revision, Timing};

use super::admin::{WRITE_PATIENCE, being_deleted};
use super::question::Query;
use super::{AdminError, Agent, Answer, Question};
use crate::catalog::{self, Catalog, PolicyRecord, Refusal};

/// What a change asks of the policy as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precondition {
    #[default]
    None,
    Absent,
    Present,
    At(GroupId, Revision),
}

impl Precondition {
    /// `found` is `None` for a policy that does not exist.
    fn require(self, name: &str, found: Option<(GroupId, Revision)>) -> Result<(), AdminError> {
        let why = match (self, found) {
            (Self::Absent, Some(_)) => "exists already".to_owned(),
            (Self::Present | Self::At(..), None) => "does not exist".to_owned(),
            (Self::At(group, _), Some((now, _))) if group != now => "has been made again since it was read".to_owned(),
            (Self::At(_, read), Some((_, now))) if read != now => format!("is at revision {now}, not {read}"),
            _ => return Ok(()),
        };
        Err(AdminError::PreconditionFailed(format!("policy {name} {why}")))
    }

    fn overtaken(self, name: &str) -> AdminError {
        let why = format!("somebody else changed policy {name} in the meantime; read it and try again");
        if self == Self::None { AdminError::Conflict(why) } else { AdminError::PreconditionFailed(why) }
    }
}

impl Agent {
    pub async fn delete(&self, name: &str, actor: &str, precondition: Precondition) -> Result<(), AdminError> {
        // Before there were named leases, a workload could take that name.
        if name == DEFAULT_POLICY && !self.status(name, true).await.is_ok_and(|it| it.settings.has_workload()) {
            return Err(AdminError::Conflict(format!("every cluster has the policy {name}, so it cannot be deleted")));
        }
        let group = self.find_group(name, false).await?;
        let base = if let Precondition::At(_, revision) = precondition { Some(revision) } else { None };
        precondition.require(name, Some((group, base.unwrap_or_default())))?;
        let command = self.proposal(Command::Delete { actor: actor.to_owned(), base });
        match self.ask_group(group, name, Question::Propose(command), WRITE_PATIENCE).await?.into_policy_outcome() {
            Some(Err(Rejection::Outdated)) => Err(precondition.overtaken(name)),
            _ => Ok(()),
        }
    }

    pub async fn apply(&self, settings: Settings, dry_run: bool, actor: &str) -> Result<Applied, AdminError> {
        self.apply_if(settings, dry_run, actor, Precondition::None).await
    }

    pub async fn apply_if(
        &self,
        settings: Settings,
        dry_run: bool,
        actor: &str,
        precondition: Precondition,
    ) -> Result<Applied, AdminError> {
        settings.validate()?;
        self.refresh_catalog().await?;
        settings.mode_key().map_or(Ok(()), |_| self.require_finalized("adoption, `fallback` or `settle`"))?;
        let candidates = self.read_catalog(|catalog| resolve_nodes(catalog, &settings))?;
        let (name, settings) = (settings.name.clone(), Box::new(settings));
        if !self.read_catalog(|catalog| catalog.groups_by_name().contains_key(&name)) {
            precondition.require(&name, None)?;
            if dry_run {
                return self
                    .preview(&PolicyState::default(), &[], &settings, &candidates)
                    .ok_or_else(|| being_deleted(&name));
            }
            self.create(&settings, &candidates).await?;
        }
        let group = self.find_group(&name, false).await?;
        let ask = |question| self.ask_group(group, &name, question, WRITE_PATIENCE);
        let preview = Question::Fresh(Query::Preview(settings.clone(), candidates.clone()));
        let Answer::Preview(Some(preview)) = ask(preview).await? else {
            return Err(self.why_not(&settings).await);
        };
        precondition.require(&name, (preview.change != Change::Created).then_some((group, preview.revision)))?;
        let applied = Applied { dry_run, group_id: Some(group.0), ..preview };
        if dry_run || applied.change == Change::Unchanged {
            return Ok(applied);
        }
        let (token_floor, is_recovering) =
            self.read_catalog(|catalog| (catalog.token_floor(), catalog.embargo().is_some()));
        if is_recovering && applied.change == Change::Created {
            ask(Question::Propose(self.proposal(Command::Embargo))).await?;
        }
        let command =
            Command::Configure { base: applied.revision, settings, candidates, token_floor, actor: actor.to_owned() };
        match ask(Question::Propose(self.proposal(command))).await?.into_policy_outcome() {
            Some(Ok(revision)) => Ok(Applied { revision, ..applied }),
            Some(Err(Rejection::Deleting)) => Err(being_deleted(&name)),
            _ => Err(precondition.overtaken(&name)),
        }
    }

    async fn why_not(&self, settings: &Settings) -> AdminError {
        match self.status(&settings.name, false).await {
            Ok(policy) if !policy.deleting && policy.settings.has_workload() != settings.has_workload() => {
                let why = "a policy either runs a workload or holds named leases; to change which, delete it first";
                Invalid::at("", why).into()
            }
            Ok(policy) if !policy.deleting && policy.lease.reason.as_ref().is_some_and(|it| it.code == "adopting") => {
                Invalid::at("/adopt", "the container is being adopted, so `adopt` has to stay as it is for now").into()
            }
            Ok(policy) if !policy.deleting && settings.adopt.is_some() => {
                let why = "only a new policy adopts a container; remove `adopt`, or give the policy another name";
                Invalid::at("/adopt", why).into()
            }
            _ => being_deleted(&settings.name),
        }
    }

    async fn create(&self, settings: &Settings, candidates: &[NodeRef]) -> Result<(), AdminError> {
        let (first_voters, _) = self.choose_voters(settings, candidates, &[]);
        let offline: Vec<_> =
            first_voters.iter().filter(|node| self.vitals(node.id, Timing::DEFAULT).is_none()).collect();
        if first_voters.len() - offline.len() < majority(first_voters.len()) {
            let offline: Vec<_> = offline.iter().map(|node| node.name.as_str()).collect();
            let message = format!("the policy would have no quorum; start the agents on {}", offline.join(", "));
            return Err(AdminError::NoQuorum(message));
        }
        let record = PolicyRecord { name: settings.name.clone(), first_voters, first_ttl: settings.lease_ttl.0 };
        loop {
            let create = catalog::Command::CreatePolicy {
                record: record.clone(),
                drops_seen: self.read_catalog(Catalog::drops),
            };
            let outcome = self.change_catalog(create).await?;
            self.refresh_catalog().await?;
            if outcome != Err(Refusal::Outdated) {
                return Ok(outcome.map(drop)?);
            }
        }
    }
}

fn resolve_nodes(catalog: &Catalog, settings: &Settings) -> Result<Vec<NodeRef>, Invalid> {
    let resolve = |name: &str, pointer: String| {
        catalog.node_named(name).ok_or_else(|| {
            let known: Vec<&str> = catalog.nodes().values().map(|node| node.name.as_str()).collect();
            let hint = did_you_mean(name, known.iter().copied());
            Invalid::at(pointer, format!("unknown node {name:?} (the cluster has {}){hint}", known.join(", ")))
        })
    };
    if let Some(witness) = settings.configured_witness() {
        resolve(witness, "/witness".into())?;
    }
    for (position, name) in settings.route.iter().flat_map(|route| &route.ingress).enumerate() {
        resolve(name, format!("/route/ingress/{position}"))?;
    }
    super::traffic::require_free_port(catalog, settings)?;
    let candidates = settings.candidates.iter().enumerate();
    candidates.map(|(position, name)| resolve(name, format!("/candidates/{position}"))).collect()
}
