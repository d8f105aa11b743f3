# What to do about each: docs/runbook.md, under the anchor in `runbook`.
groups:
  - name: tenure
    rules:
      - alert: TenureWorkloadDown
        expr: max by (policy) (tenure_policy_slots_wanted) > max by (policy) (tenure_policy_slots_ready and tenure_policy_voter_margin >= 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.policy }} has a slot with no ready copy"
          runbook: docs/runbook.md#tenureworkloaddown
      - alert: TenureNoQuorum
        expr: max by (policy) (tenure_policy_voter_margin) < 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.policy }} has no quorum"
          runbook: docs/runbook.md#tenurenoquorum
      - alert: TenureNoVoterMargin
        expr: max by (policy) (tenure_policy_voter_margin) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.policy }} stops if one more voter is lost"
          runbook: docs/runbook.md#tenurenovotermargin
      - alert: TenureNoStandby
        expr: max by (policy) (tenure_policy_spares) > 0 and max by (policy) (tenure_policy_standbys) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.policy }} has no standby"
          runbook: docs/runbook.md#tenurenostandby
      - alert: TenureFailover
        expr: max by (policy) (increase(tenure_policy_failovers_total[10m])) > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.policy }} has failed over"
          runbook: docs/runbook.md#tenurefailover
      - alert: TenureFlapping
        expr: max by (policy) (increase(tenure_policy_fences_total[30m])) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.policy }} keeps being stopped"
          runbook: docs/runbook.md#tenureflapping
      - alert: TenureLeaseNearDeadline
        expr: tenure_policy_lease_headroom_ratio < 0.4
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "the lease of {{ $labels.policy }} on {{ $labels.node }} keeps coming close to its deadline"
          runbook: docs/runbook.md#tenureleaseneardeadline
      - alert: TenureCopyStuck
        expr: max by (policy) (tenure_policy_stuck_copies) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "a copy of {{ $labels.policy }} will not die"
          runbook: docs/runbook.md#tenurecopystuck
      - alert: TenureTwoCopiesMayRun
        expr: max by (policy) (tenure_policy_stray_copies) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "a second copy of {{ $labels.policy }} may be running"
          runbook: docs/runbook.md#tenuretwocopiesmayrun
      - alert: TenureOperationFailed
        expr: max by (policy) (tenure_policy_operation_failed) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "the last operation on {{ $labels.policy }} failed"
          runbook: docs/runbook.md#tenureoperationfailed
      - alert: TenureNodeOffline
        expr: max by (peer) (tenure_peer_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "no node reaches {{ $labels.peer }}"
          runbook: docs/runbook.md#tenurenodeoffline
      - alert: TenureLinkDown
        expr: tenure_peer_up == 0 and on (peer) max by (peer) (tenure_peer_up) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} does not reach {{ $labels.peer }}, though others do"
          runbook: docs/runbook.md#tenurelinkdown
      - alert: TenureNoCatalogQuorum
        expr: max(tenure_catalog_quorum) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "the catalog has no quorum"
          runbook: docs/runbook.md#tenurenocatalogquorum
      - alert: TenureWatchdogSilent
        expr: tenure_watchdog_silence_seconds > 5
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "the watchdog on {{ $labels.node }} is silent"
          runbook: docs/runbook.md#tenurewatchdogsilent
      - alert: TenureDiskSlow
        expr: tenure_disk_stall_seconds > 1 or tenure_disk_write_seconds > 0.1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "the disk of {{ $labels.node }} is slow, stalled or full"
          runbook: docs/runbook.md#tenurediskslow
      - alert: TenureClockOff
        expr: min by (peer) (abs(tenure_peer_clock_offset_seconds)) > 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "the clock of {{ $labels.peer }} agrees with no other"
          runbook: docs/runbook.md#tenureclockoff
      - alert: TenureCertificateNotRenewed
        expr: tenure_certificate_expiry_timestamp_seconds - time() < tenure_certificate_lifetime_seconds / 3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "the certificate of {{ $labels.node }} should have been renewed"
          runbook: docs/runbook.md#tenurecertificatenotrenewed
      - alert: TenureRouteQueueing
        expr: tenure_route_queue_depth > 0 or sum without (reason) (rate(tenure_route_refused_total[2m])) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "connections to {{ $labels.policy }} keep waiting or being refused on {{ $labels.node }}"
          runbook: docs/runbook.md#tenureroutequeueing
      - alert: TenureRouteNotListening
        expr: tenure_route_listening == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} cannot listen for {{ $labels.policy }}"
          runbook: docs/runbook.md#tenureroutenotlistening
      - alert: TenureMetricsMissing
        expr: absent(tenure_node)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "no Tenure agent is being scraped"
          runbook: docs/runbook.md#tenuremetricsmissing
