# The thresholds for failures and spend are examples: adjust them to your traffic.
groups:
  - name: blackreel-loss
    rules:
      - alert: BlackreelLosesRecordings
        expr: increase(blackreel_recordings_lost_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is dropping recordings; see its log for the cause."
      - alert: BlackreelSpoolFillsUp
        expr: blackreel_spool_bytes > 0.5 * blackreel_spool_limit_bytes
        labels: {severity: critical}
        annotations:
          summary: "The spool of {{ $labels.instance }} is over 50% full; at 100%, recordings are dropped."
      - alert: BlackreelStoreIsAway
        expr: blackreel_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to ClickHouse; recordings are queued in its spool."

  - name: blackreel-failures
    rules:
      - alert: BlackreelModelFails
        expr: |
          sum by (model) (rate(blackreel_requests_total{outcome="failed"}[10m]))
            / sum by (model) (rate(blackreel_requests_total[10m])) > 0.1
          and sum by (model) (increase(blackreel_requests_total{outcome="failed"}[10m])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.model }} fail."
      - alert: BlackreelToolFails
        expr: |
          sum by (tool) (rate(blackreel_tool_errors_total[10m]))
            / sum by (tool) (rate(blackreel_tool_calls_total[10m])) > 0.25
          and sum by (tool) (increase(blackreel_tool_errors_total[10m])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.tool }} fail."

  - name: blackreel-spend
    rules:
      - alert: BlackreelSpendIsHigh
        expr: sum(increase(blackreel_cost_usd_total[1h])) > 50
        labels: {severity: warning}
        annotations:
          summary: 'Agents have spent ${{ $value | printf "%.2f" }} in the last hour.'
      - alert: BlackreelModelHasNoPrice
        expr: sum by (model) (increase(blackreel_unpriced_requests_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "Costs exclude {{ $labels.model }}; set its price in blackreel.toml."
