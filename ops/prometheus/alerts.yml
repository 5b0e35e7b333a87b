# Examples: fit the thresholds to the length of your training step.
# docs/guides/troubleshooting.md says what to do about each.
groups:
  - name: rewardline
    rules:
      - alert: RewardlineExporterDown
        expr: up{job="rewardline"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The exporter does not answer, so no other alert can fire."}

      - alert: RewardlineDatabaseDown
        expr: rewardline_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The store cannot be read."}

      - alert: RewardlineNoWorker
        expr: >
          rewardline_workers == 0 and on (queue) sum by (queue) (rewardline_backlog) > 0
          or rewardline_workers{queue="aggregator"} == 0 and on () rewardline_groups_ready > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Work waits on the queue {{ $labels.queue }}, which has no worker."}

      - alert: RewardlineWorkIsOld
        expr: max by (queue, run) (rewardline_oldest_work_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Run {{ $labels.run }} has waited over 15 minutes on {{ $labels.queue }}."}

      - alert: RewardlineWorkPostponed
        expr: rewardline_troubled_workers > 0
        for: 3m
        labels: {severity: warning}
        annotations: {summary: "Workers on {{ $labels.queue }} postpone work; `rewardline status` says why."}

      - alert: RewardlineScoresFail
        expr: >
          sum by (component, outcome) (rate(rewardline_scores_total{outcome!~"scored|not_applicable"}[10m]))
          / on (component) group_left
          sum by (component) (rate(rewardline_scores_total{outcome!="not_applicable"}[10m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of {{ $labels.component }} fails as {{ $labels.outcome }}."}

      - alert: RewardlineRateLimited
        expr: >
          sum by (endpoint) (rate(rewardline_judge_calls_total{status="429"}[10m]))
          / sum by (endpoint) (rate(rewardline_judge_calls_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.endpoint }} answers over 10% of calls with 429."}

      - alert: RewardlineLeasesExpire
        expr: increase(rewardline_leases_expired_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Workers on {{ $labels.queue }} keep dying or freezing."}

      # Only while the run spends or waits: a finished one keeps its figures until it is pruned.
      - alert: RewardlineBudgetNearlySpent
        expr: >
          (rewardline_run_cost_total / rewardline_run_budget_cost > 0.9
          or rewardline_run_tokens_total / rewardline_run_budget_tokens > 0.9)
          and (increase(rewardline_run_tokens_total[1h]) > 0 or rewardline_open_batches)
        labels: {severity: warning}
        annotations: {summary: "Run {{ $labels.run }} has spent over 90% of its budget."}
