//! An ingress node's routes, as the API and the metrics show them.

use tenure_client::types::{RouteHolder, RouteStatus};
use tenure_lease::traffic::TargetLoad;

use super::Ingress;

impl Ingress {
    pub fn describe(&self) -> Vec<RouteStatus> {
        let described = self.routes().into_iter().filter_map(|(group, published)| {
            let (load, trouble) = (self.board.lock().load(group)?, self.agent.ingress_trouble(group));
            self.agent.read_catalog(|catalog| {
                let holder = |&TargetLoad { node, weight, limit, connections }| {
                    Some(RouteHolder { node_id: catalog.nodes().get(&node)?.name.clone(), weight, limit, connections })
                };
                Some(RouteStatus {
                    policy: catalog.policies().get(&group)?.name.clone(),
                    listen: published.route.listen?,
                    trouble,
                    queued: load.queued,
                    queue_limit: published.route.queue_limit,
                    totals: load.tally,
                    holders: load.targets.iter().filter_map(holder).collect(),
                })
            })
        });
        described.collect()
    }
}
