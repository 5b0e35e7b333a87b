# promtool test rules ops/prometheus/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy fleet, an idle queue with no worker, one preemption and a finished run
    interval: 1m
    input_series:
      - {series: 'up{job="rewardline"}', values: 1+0x30}
      - {series: rewardline_database_up, values: 1+0x30}
      - {series: 'rewardline_workers{queue="judge"}', values: 1+0x30}
      - {series: 'rewardline_workers{queue="aggregator"}', values: 0+0x30}
      - {series: rewardline_groups_ready, values: 0+0x30}
      - {series: 'rewardline_backlog{queue="judge",run="a",state="due"}', values: 500+0x30}
      - {series: 'rewardline_oldest_work_seconds{queue="judge",run="a"}', values: 60+0x30}
      - {series: 'rewardline_troubled_workers{queue="judge"}', values: 0+0x30}
      - {series: 'rewardline_scores_total{component="q",outcome="scored"}', values: 0+100x30}
      - {series: 'rewardline_scores_total{component="q",outcome="not_applicable"}', values: 0+100x30}
      - {series: 'rewardline_scores_total{component="q",outcome="timeout"}', values: 0+1x30}
      - {series: 'rewardline_judge_calls_total{endpoint="main",status="200"}', values: 0+100x30}
      - {series: 'rewardline_judge_calls_total{endpoint="main",status="429"}', values: 0+2x30}
      - {series: 'rewardline_leases_expired_total{queue="judge"}', values: 0+0x26 64+0x3}
      - {series: 'rewardline_run_tokens_total{run="finished"}', values: 99+0x30}
      - {series: 'rewardline_run_budget_tokens{run="finished"}', values: 100+0x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: everything wrong at once
    interval: 1m
    input_series:
      - {series: 'up{job="rewardline"}', values: 0+0x30}
      - {series: rewardline_database_up, values: 0+0x30}
      - {series: 'rewardline_workers{queue="judge"}', values: 0+0x30}
      - {series: 'rewardline_workers{queue="aggregator"}', values: 0+0x30}
      - {series: rewardline_groups_ready, values: 8+0x30}
      - {series: 'rewardline_backlog{queue="judge",run="a",state="due"}', values: 500+0x30}
      - {series: 'rewardline_oldest_work_seconds{queue="judge",run="a"}', values: 0+60x30}
      - {series: 'rewardline_troubled_workers{queue="judge"}', values: 1+0x30}
      - {series: 'rewardline_scores_total{component="q",outcome="scored"}', values: 0+100x30}
      - {series: 'rewardline_scores_total{component="q",outcome="timeout"}', values: 0+20x30}
      - {series: 'rewardline_judge_calls_total{endpoint="main",status="200"}', values: 0+100x30}
      - {series: 'rewardline_judge_calls_total{endpoint="main",status="429"}', values: 0+50x30}
      - {series: 'rewardline_leases_expired_total{queue="judge"}', values: 0+8x30}
      - {series: 'rewardline_run_tokens_total{run="a"}', values: 0+1000x30}
      - {series: 'rewardline_run_cost_total{run="a"}', values: 65+1x30}
      - {series: 'rewardline_run_budget_cost{run="a"}', values: 100+0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RewardlineExporterDown"}', value: 1}
          - {labels: '{alertname="RewardlineDatabaseDown"}', value: 1}
          - {labels: '{alertname="RewardlineNoWorker"}', value: 2}
          - {labels: '{alertname="RewardlineWorkIsOld"}', value: 1}
          - {labels: '{alertname="RewardlineWorkPostponed"}', value: 1}
          - {labels: '{alertname="RewardlineScoresFail"}', value: 1}
          - {labels: '{alertname="RewardlineRateLimited"}', value: 1}
          - {labels: '{alertname="RewardlineLeasesExpire"}', value: 1}
          - {labels: '{alertname="RewardlineBudgetNearlySpent"}', value: 1}
