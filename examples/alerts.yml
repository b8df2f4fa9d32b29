# Prometheus alert rules for betahat. The thresholds of errors, latency and jobs are starting points.
# Every replica reports the same monitor and job figures, so those take the maximum, not the sum.
groups:
  - name: betahat
    rules:
      - alert: BetahatMiscalibrated
        expr: max by (model, version) (betahat_miscalibrated) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The probabilities of {{ $labels.model }}:{{ $labels.version }} no longer match its outcomes"
          description: See /models/{{ $labels.model }}:{{ $labels.version }}/monitor, whose verdict says what to do.
      - alert: BetahatIncompleteOutcomes
        expr: max by (model, version) (betahat_incomplete_outcomes) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The outcomes of {{ $labels.model }}:{{ $labels.version }} may not stand for all its predictions"
          description: Its monitor's verdict says how to get a judgement, with until, default_outcome or weights.
      - alert: BetahatDrift
        expr: max by (model, version) (betahat_drift) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The rows sent to {{ $labels.model }}:{{ $labels.version }} differ from its training rows"
          description: betahat_feature_psi shows which features moved.
      - alert: BetahatDown
        expr: up{job="betahat"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
      - alert: BetahatDatabaseDown
        expr: betahat_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database; loaded models still predict, and writes get 503"
      - alert: BetahatServerErrors
        expr: >
          sum(rate(betahat_requests_total{status=~"5.."}[5m])) / sum(rate(betahat_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx status"
      - alert: BetahatSlowPredictions
        expr: >
          histogram_quantile(0.99, sum by (le) (
            rate(betahat_request_duration_seconds_bucket{route=~"/predict|/predict_proba|/v2/.*/infer"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One prediction in a hundred takes over {{ $value | humanizeDuration }}"
      - alert: BetahatJobsWaiting
        expr: max(betahat_jobs{state="queued"}) > 0 and max(betahat_jobs{state="running"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Jobs are queued and none is running; is a worker up?
