# promtool test rules alerts.test.yml
# Each alert is quiet at 28 minutes, and fires at 50.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_slots_wanted{node="a",policy="p"}', values: 1x60 }
      - { series: 'tenure_policy_slots_ready{node="a",policy="p"}', values: 1x29 0x30 }
      - { series: 'tenure_policy_voter_margin{node="a",policy="p"}', values: 1x60 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureWorkloadDown",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureWorkloadDown",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_voter_margin{node="a",policy="p"}', values: -1x60 }
      - { series: 'tenure_policy_voter_margin{node="b",policy="p"}', values: 0x29 -1x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureNoQuorum",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureNoQuorum",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_voter_margin{node="a",policy="p"}', values: 1x29 0x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureNoVoterMargin",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureNoVoterMargin",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_spares{node="a",policy="p"}', values: 2x60 }
      - { series: 'tenure_policy_standbys{node="a",policy="p"}', values: 1x29 0x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureNoStandby",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureNoStandby",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_failovers_total{node="a",policy="p"}', values: 4x44 5x15 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureFailover",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureFailover",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_fences_total{node="a",policy="p"}', values: 0x9 1x19 2+1x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureFlapping",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureFlapping",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_lease_headroom_ratio{node="a",policy="p"}', values: 0.86x26 0.3x1 0.86 0.3x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureLeaseNearDeadline",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (node, policy) (ALERTS{alertname="TenureLeaseNearDeadline",alertstate="firing"})'
        exp_samples: [{ labels: '{node="a",policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_stuck_copies{node="a",policy="p"}', values: 0x29 1x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureCopyStuck",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureCopyStuck",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_stray_copies{node="a",policy="p"}', values: 0x29 1x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureTwoCopiesMayRun",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureTwoCopiesMayRun",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_policy_operation_failed{node="a",policy="p"}', values: 0x29 1x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureOperationFailed",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (policy) (ALERTS{alertname="TenureOperationFailed",alertstate="firing"})'
        exp_samples: [{ labels: '{policy="p"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_peer_up{node="a",peer="c"}', values: 0x60 }
      - { series: 'tenure_peer_up{node="b",peer="c"}', values: 1x29 0x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureNodeOffline",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (peer) (ALERTS{alertname="TenureNodeOffline",alertstate="firing"})'
        exp_samples: [{ labels: '{peer="c"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_peer_up{node="a",peer="c"}', values: 0x60 }
      - { series: 'tenure_peer_up{node="b",peer="c"}', values: 0x29 1x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureLinkDown",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (node, peer) (ALERTS{alertname="TenureLinkDown",alertstate="firing"})'
        exp_samples: [{ labels: '{node="a",peer="c"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_catalog_quorum{node="a"}', values: 1x29 0x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureNoCatalogQuorum",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by () (ALERTS{alertname="TenureNoCatalogQuorum",alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_watchdog_silence_seconds{node="a"}', values: 0.4x29 60x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureWatchdogSilent",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (node) (ALERTS{alertname="TenureWatchdogSilent",alertstate="firing"})'
        exp_samples: [{ labels: '{node="a"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_disk_write_seconds{node="a"}', values: 0.002x29 0.3x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureDiskSlow",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (node) (ALERTS{alertname="TenureDiskSlow",alertstate="firing"})'
        exp_samples: [{ labels: '{node="a"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_peer_clock_offset_seconds{node="a",peer="c"}', values: -9x60 }
      - { series: 'tenure_peer_clock_offset_seconds{node="b",peer="c"}', values: 0x29 -9x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureClockOff",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (peer) (ALERTS{alertname="TenureClockOff",alertstate="firing"})'
        exp_samples: [{ labels: '{peer="c"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_certificate_expiry_timestamp_seconds{node="a"}', values: 3600x60 }
      - { series: 'tenure_certificate_lifetime_seconds{node="a"}', values: 5400x60 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureCertificateNotRenewed",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (node) (ALERTS{alertname="TenureCertificateNotRenewed",alertstate="firing"})'
        exp_samples: [{ labels: '{node="a"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_node{node="a"}', values: 1x29 stale }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureMetricsMissing",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by () (ALERTS{alertname="TenureMetricsMissing",alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_route_queue_depth{node="a",policy="web"}', values: 0x25 900 0x2 40x30 }
      - { series: 'tenure_route_refused_total{node="b",policy="web",reason="shed"}', values: 0x29 5+5x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureRouteQueueing",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (node) (ALERTS{alertname="TenureRouteQueueing",alertstate="firing"})'
        exp_samples: [{ labels: '{node="a"}', value: 1 }, { labels: '{node="b"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'tenure_route_listening{node="a",policy="web"}', values: 1x29 0x30 }
    promql_expr_test:
      - { eval_time: 28m, expr: 'ALERTS{alertname="TenureRouteNotListening",alertstate="firing"}' }
      - eval_time: 50m
        expr: 'sum by (node) (ALERTS{alertname="TenureRouteNotListening",alertstate="firing"})'
        exp_samples: [{ labels: '{node="a"}', value: 1 }]
