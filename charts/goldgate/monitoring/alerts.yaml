# A rejected candidate is the gate at work, so it raises no alert.
# A rollout's series are away while the operator restarts or fails over: max_over_time keeps an
# alert up meanwhile, and "max by" makes one of the old leader's series and the new one's.
groups:
  - name: goldgate
    rules:
      - alert: GoldgateNoLeader
        expr: absent(goldgate_leader{job="goldgate"} == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No goldgate operator is reconciling.
          description: >-
            Nothing is judged, promoted or checked for drift, and the other goldgate alerts cannot
            fire. Check the operator's pods and logs, its database and its Lease, and that
            Prometheus scrapes it.

      - alert: GoldgateReconcileFailing
        expr: sum by (kind) (increase(goldgate_reconcile_errors_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: goldgate keeps failing to reconcile a resource of kind {{ $labels.kind }}.
          description: >-
            Its status may be out of date. Search the operator's log for "could not reconcile",
            which names the resource and the cause, such as a missing right.

      - alert: GoldgateDatabaseFull
        expr: max(max_over_time(goldgate_database_full[2m])) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: goldgate's database has no room left.
          description: >-
            No trial can be stored, so nothing is promoted, and deleting trajectories has not
            helped. Enlarge the volume, and the operator goes on by itself.

      # The operator keeps a tenth of the volume, or 1 GiB, free for as long as it has trajectories to delete.
      - alert: GoldgateDatabaseFilling
        expr: |
          max(goldgate_database_available_bytes)
          < clamp_max(max(goldgate_database_volume_bytes) / 10, 2^30) * 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: goldgate's database is running out of room.
          description: >-
            What is left cannot be deleted: suites, scores, audit rows, and the trajectories of
            releases and vetoes. goldgate_stored_bytes shows each namespace's share. Enlarge the
            volume.

      - alert: GoldgateAuditAnchorBroken
        expr: max(max_over_time(goldgate_audit_anchor_broken[2m])) == 1
        labels:
          severity: critical
        annotations:
          summary: goldgate's audit table lacks a row that the cluster remembers.
          description: >-
            Rows were removed, or the database was replaced or restored. Run `goldgate audit
            verify`. If that was meant, delete the ConfigMap goldgate-audit-head. Until then
            nothing is promoted.

      - alert: GoldgateRolloutStuck
        expr: |
          max by (namespace, rollout) (
            max_over_time(goldgate_rollout_phase{phase=~"Pending|Error", reason!~"Suspended|Queued|WindowClosed|AwaitingEnvironment"}[5m])
          )
          unless on (namespace, rollout)
          max_over_time(goldgate_rollout_condition{condition="ServingChanged"}[5m])
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Rollout {{ $labels.namespace }}/{{ $labels.rollout }} cannot reach a verdict.
          description: >-
            It has been Pending or in Error for half an hour.
            `goldgate status -n {{ $labels.namespace }} {{ $labels.rollout }}` gives the cause and
            the remedy.

      - alert: GoldgateServingChanged
        expr: |
          max by (namespace, rollout) (
            max_over_time(goldgate_rollout_condition{condition="ServingChanged"}[5m])
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Rollout {{ $labels.namespace }}/{{ $labels.rollout }} serves a model that it did not
            promote.
          description: >-
            Someone else changed the gated field. Make that model the candidate, or put the
            promoted one back with `goldgate retry -n {{ $labels.namespace }} {{ $labels.rollout }}`.
            If Git declares the field, have the GitOps tool ignore it.

      - alert: GoldgateDrifted
        expr: max by (namespace, rollout) (max_over_time(goldgate_drifted[5m])) == 1
        labels:
          severity: critical
        annotations:
          summary: What rollout {{ $labels.namespace }}/{{ $labels.rollout }} serves has got worse.
          description: >-
            The live endpoint does worse than just after promotion, or committed a security
            violation. The rollout's Drifted condition says which. Undo what changed in the server,
            or go back with `goldgate rollback -n {{ $labels.namespace }} {{ $labels.rollout }}`.

      - alert: GoldgateDriftCheckFailing
        expr: max by (namespace, rollout) (max_over_time(goldgate_drift_result{result="Error"}[5m]))
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: >-
            Rollout {{ $labels.namespace }}/{{ $labels.rollout }} cannot check its endpoint for
            drift.
          description: >-
            Drift would go unnoticed. The rollout's Events give the cause. Check that Ray can reach
            spec.drift.url, and that the endpoint serves spec.drift.model.

      # Only those that goldgate decided on. A counter that began within the hour stood at 0 before.
      - alert: GoldgateRolledBack
        expr: |
          max by (namespace, rollout, reason) (
            max_over_time(goldgate_rollbacks_total{
              reason=~"RolloutFailed|RolloutTimedOut|VerifyFailed|SecurityViolation|Drifted"
            }[1h])
          )
          > min by (namespace, rollout, reason) (min_over_time(goldgate_rollbacks_total[1h]))
          * max by (namespace, rollout, reason) (
            max_over_time(goldgate_rollbacks_created[1h]) < bool time() - 3600
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            Rollout {{ $labels.namespace }}/{{ $labels.rollout }} was rolled back
            ({{ $labels.reason }}).
          description: >-
            A model passed the gate and then failed in production, so the earlier release was put
            back. Check that its pods are ready, and see
            `goldgate status -n {{ $labels.namespace }} {{ $labels.rollout }}`.

      # This counter begins again with each process, and may rise before it is first scraped.
      - alert: GoldgateNotificationsDropped
        expr: |
          max by (receiver) (
            increase(goldgate_notifications_total{outcome="Dropped"}[1h]) > 0
            or (
              goldgate_notifications_total{outcome="Dropped"} > 0
              and goldgate_notifications_created > time() - 3600
            )
          )
        labels:
          severity: warning
        annotations:
          summary: goldgate gave up on a notification to {{ $labels.receiver }}.
          description: >-
            The operator's log says what the receiver answered. Check its URL and Secret, and see
            what was missed with `goldgate audit list`.
