use tenure_lease::{Allowance, Effort};

use crate::fixture::at;

#[test]
fn retries_are_bounded_in_proportion_to_the_groups_and_starve_no_campaign() {
    for (groups, per_second) in [(1, 100), (1000, 100), (5000, 500)] {
        let mut allowance = Allowance::default();
        let mut allowed_at =
            |millis| (0..10_000).filter(|_| allowance.spend(Effort::Renewal, groups, at(millis))).count();
        assert_eq!([0, 500, 60_000].map(&mut allowed_at), [per_second, per_second / 2, per_second]);
        assert!(allowance.spend(Effort::Campaign, groups, at(60_000)));
    }
}
