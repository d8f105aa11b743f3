//! The latest upgrade, kept on the bus of the controller's policy.
//!
//! Each message is the whole state, with a number one above that of the state it was made from. Of two with one number
//! the first counts. So a writer that has been overtaken changes nothing, even if it still believes in its lease.

use serde::{Deserialize, Serialize};
use tenure_client::{Error, Read};
use tenure_lease::Span;
use tenure_lease::controller::POLICY;
use tenure_lease::controller::upgrade::Upgrade;
use tenure_lease::named::MAX_MESSAGE_BYTES;

use crate::controller::Agents;

#[derive(Serialize, Deserialize)]
struct Posting {
    edition: u64,
    upgrade: Upgrade,
}

pub struct Board<'a> {
    agents: &'a Agents,
    /// The group and the last message that were read.
    cursor: Option<(u64, u64)>,
    latest: Option<Posting>,
}

impl<'a> Board<'a> {
    pub fn new(agents: &'a Agents) -> Self {
        Self { agents, cursor: None, latest: None }
    }

    /// With `wait`, returns once there is a change or that long has passed.
    pub async fn read(&mut self, wait: Option<Span>) -> Result<Option<Upgrade>, Error> {
        loop {
            let (after, wait) = (self.cursor.map(|(_, id)| id), self.cursor.and(wait));
            let page =
                match self.agents.ask(async |it| it.messages(POLICY, after, wait, Read::Linearizable).await).await {
                    Err(error) if error.is("not_found") => return Ok(None),
                    Err(error) if error.is("cursor_too_old") => None,
                    page => Some(page?).filter(|page| self.cursor.is_none_or(|(group, _)| group == page.group_id)),
                };
            let Some(page) = page else {
                *self = Self::new(self.agents);
                continue;
            };
            self.cursor = Some((page.group_id, page.cursor));
            for message in page.messages {
                match serde_json::from_str::<Posting>(&message.body) {
                    Ok(posting) if posting.edition > self.edition() => self.latest = Some(posting),
                    Ok(_) => {}
                    Err(error) => tracing::warn!(id = message.id, %error, "skipping a message that is no upgrade"),
                }
            }
            return Ok(self.latest.as_ref().map(|posting| posting.upgrade.clone()));
        }
    }

    fn edition(&self) -> u64 {
        self.latest.as_ref().map_or(0, |posting| posting.edition)
    }

    /// Offers a successor to what was last read. The next `read` tells whether it counted.
    pub async fn propose(&self, upgrade: Upgrade) -> Result<(), Error> {
        let mut posting = Posting { edition: self.edition() + 1, upgrade };
        let text = |posting: &Posting| serde_json::to_string(posting).expect("it has no map");
        // Only people read these lists.
        while text(&posting).len() > MAX_MESSAGE_BYTES {
            let longest =
                posting.upgrade.nodes.iter_mut().map(|it| &mut it.update_waiting_for).max_by_key(|it| it.len());
            if longest.and_then(Vec::pop).is_none() {
                break;
            }
        }
        if self.latest.as_ref().is_none_or(|latest| latest.upgrade != posting.upgrade) {
            self.agents.leases.publish(None, &text(&posting)).await?;
        }
        Ok(())
    }

    /// Returns once `change`, which has to do nothing the second time, has taken effect.
    pub async fn amend(&mut self, change: impl Fn(&mut Upgrade)) -> Result<Option<Upgrade>, Error> {
        loop {
            let Some(old) = self.read(None).await? else { return Ok(None) };
            let mut new = old.clone();
            change(&mut new);
            if new == old {
                return Ok(Some(new));
            }
            self.propose(new).await?;
        }
    }
}
