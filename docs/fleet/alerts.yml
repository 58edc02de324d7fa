# Prometheus alert rules for gearshift. They expect a scrape job named gearshift.
groups:
  - name: gearshift
    rules:
      - alert: GearshiftDown
        expr: up{job="gearshift"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: GearshiftUpdateRefused
        expr: gearshift_set_up_refused == 1
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} runs its last good set-up. Its /health says why."
      - alert: GearshiftCameraOffline
        expr: gearshift_camera_online == 0
        for: 5m
        annotations:
          summary: "{{ $labels.camera }} on {{ $labels.instance }} is offline or has lost its view."
      - alert: GearshiftWorthACheck
        expr: gearshift_worth_a_check == 1
        annotations:
          summary: "{{ $labels.model }} may be stale at {{ $labels.camera }}. Label some spot checks."
      - alert: GearshiftOverloaded
        expr: gearshift_overloaded == 1
        for: 15m
        annotations:
          summary: "Even the fastest gear cannot keep up on {{ $labels.instance }}."
      - alert: GearshiftOutputFailing
        expr: increase(gearshift_dropped_outputs_total[10m]) > 0
        annotations:
          summary: "{{ $labels.instance }} is dropping what is meant for {{ $labels.output }}."
      - alert: GearshiftMixedVersions
        expr: count by (model) (count by (model, version) (gearshift_model_info)) > 1
        for: 1d
        annotations:
          summary: "{{ $labels.model }} has run in several versions for a day."
