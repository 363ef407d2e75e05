# Prometheus alert rules. docs/monitoring.md says what to do about each.
groups:
  - name: agentruntime
    rules:
      - alert: AgentRuntimeDown
        expr: (sum(ray_agentruntime_health{state="ready"}) or vector(0)) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: No API process can run a Turn.}
      - alert: AgentRuntimeWorkOverdue
        expr: max(ray_agentruntime_overdue{measure="seconds"}) > 60
        for: 2m
        labels: {severity: page}
        annotations: {summary: Sessions have been due for over a minute with no actor.}
      - alert: AgentRuntimeUnknownOutcomes
        expr: max(ray_agentruntime_needs{need="unknown"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "A tool call may or may not have taken effect, and waits for an admin to settle it."}
      - alert: AgentRuntimeStalledWorkflows
        expr: max(ray_agentruntime_needs{need="stalled"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: A workflow's code no longer fits a Turn that is under way.}
      - alert: AgentRuntimeSessionFailed
        # A counter first appears with its first increase, which `increase` alone does not see.
        expr: >-
          increase(ray_agentruntime_incidents_total{kind="session_failed"}[15m]) > 0
          or (ray_agentruntime_incidents_total{kind="session_failed"}
          unless ray_agentruntime_incidents_total{kind="session_failed"} offset 15m)
        labels: {severity: ticket}
        annotations: {summary: The runtime gave up on a Session. Its ID is in the logs.}
      - alert: AgentRuntimeActorsDying
        expr: sum(increase(ray_agentruntime_incidents_total{kind=~".*_lost"}[10m])) > 5
        labels: {severity: ticket}
        annotations: {summary: Actors keep dying. Look for memory pressure on the nodes.}
      - alert: AgentRuntimeTurnsFailing
        expr: sum(rate(ray_agentruntime_turns_total{state="failed"}[5m])) / sum(rate(ray_agentruntime_turns_total[5m])) > 0.1
        for: 5m
        labels: {severity: page}
        annotations: {summary: Over a tenth of Turns fail.}
      - alert: AgentRuntimeSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(ray_agentruntime_commit_seconds_bucket_total[5m]))) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: Commits are slow. Postgres or the session actors are short of CPU or disk.}
      - alert: AgentRuntimeQueueBacklog
        expr: sum(ray_agentruntime_attempts{stage="queued"}) > 1000
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: Work is waiting for a model's limit or for processes.}
