# Written by `stopline alert-rules`.
groups:
- name: stopline
  rules:
  - alert: StoplineCriticalFailure
    expr: max by (experiment, rule, arm, round) (stopline_page_unacknowledged{kind="candidate"} or
      (last_over_time(stopline_page_unacknowledged{kind="candidate"}[3m]) unless on () stopline_info))
      > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: '{{ $labels.experiment }} is halted: {{ $labels.rule }} in {{ $labels.arm }}'
      description: 'The candidate had a critical failure ({{ $value }} unacknowledged). What those
        users were shown, or what was done for them, is not undone. Stopline assigns everyone the
        baseline. If something else assigns the arms or runs the pods, that may not be enough: the
        console says what is left to do.'
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplinecriticalfailure
  - alert: StoplineBaselineCriticalFailure
    expr: max by (experiment, rule, arm, round) (stopline_page_unacknowledged{kind="baseline"} or
      (last_over_time(stopline_page_unacknowledged{kind="baseline"}[3m]) unless on () stopline_info))
      > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: 'NOT CONTAINED: {{ $labels.rule }} in the baseline of {{ $labels.experiment }}'
      description: The baseline, {{ $labels.arm }}, had a critical failure ({{ $value }} unacknowledged).
        A halt only takes candidates away, so it does not contain this. Users are still exposed.
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplinebaselinecriticalfailure
  - alert: StoplineUnattributedCriticalFailure
    expr: max by (experiment, rule, arm, round) (stopline_page_unacknowledged{kind="unattributed"}
      or (last_over_time(stopline_page_unacknowledged{kind="unattributed"}[3m]) unless on () stopline_info))
      > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: '{{ $labels.experiment }} is stopped: {{ $labels.rule }} in an unknown arm'
      description: 'Nothing shows which arm had this critical failure ({{ $value }} unacknowledged).
        If the fault is the baseline''s, users are still exposed. Stopline assigns everyone the baseline.
        If something else assigns the arms or runs the pods, that may not be enough: the console says
        what is left to do.'
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplineunattributedcriticalfailure
  - alert: StoplineCriticalFailureOutsideExperiments
    expr: max by (experiment, rule, arm, round) (stopline_page_unacknowledged{kind="outside"} or (last_over_time(stopline_page_unacknowledged{kind="outside"}[3m])
      unless on () stopline_info)) > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: 'NOT CONTAINED: {{ $labels.rule }} outside every experiment'
      description: No watched experiment owns this critical failure ({{ $value }} unacknowledged),
        so there is nothing to halt. Users are still exposed.
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinecriticalfailureoutsideexperiments
  - alert: StoplineHarmHalt
    expr: max by (experiment, rule, arm, round) (stopline_page_unacknowledged{kind="harm"} or (last_over_time(stopline_page_unacknowledged{kind="harm"}[3m])
      unless on () stopline_info)) > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: '{{ $labels.experiment }} is halted: {{ $labels.rule }} in {{ $labels.arm }}'
      description: 'The candidate was shown to be worse than the plan allows. Stopline assigns everyone
        the baseline. If something else assigns the arms or runs the pods, that may not be enough:
        the console says what is left to do.'
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplineharmhalt
  - alert: StoplineWinnerRegressed
    expr: max by (experiment, rule, arm, round) (stopline_page_unacknowledged{kind="regression"} or
      (last_over_time(stopline_page_unacknowledged{kind="regression"}[3m]) unless on () stopline_info))
      > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: '{{ $labels.experiment }} has regressed since its promotion: {{ $labels.rule }} in
        {{ $labels.arm }}'
      description: The winner fails more, or is slower, than before it was promoted. It is still served,
        since nothing shows that the baseline would do better.
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplinewinnerregressed
  - alert: StoplineCandidateStillServed
    expr: max by (experiment, rule, arm, round) (stopline_page_unacknowledged{kind="still_served"}
      or (last_over_time(stopline_page_unacknowledged{kind="still_served"}[3m]) unless on () stopline_info))
      > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: 'NOT CONTAINED: {{ $labels.experiment }} is stopped, but {{ $labels.arm }} is still
        served'
      description: 'Requests got the candidate well after the halt or pause, or the baseline has no
        pods left. Take the candidate out of service without Stopline. Stopline assigns everyone the
        baseline. If something else assigns the arms or runs the pods, that may not be enough: the
        console says what is left to do.'
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplinecandidatestillserved
  - alert: StoplineTrialFoundFailure
    expr: max by (experiment, rule) (stopline_trial_found) > 0
    for: 0s
    labels:
      service: stopline
      severity: warning
    annotations:
      summary: The trial {{ $labels.experiment }} found {{ $labels.rule }}
      description: A real rollout would have halted or paged. A trial serves no candidate, so this
        is a fault of the wiring or of the baseline, which users do get.
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplinetrialfoundfailure
  - alert: StoplineCheckFailed
    expr: max by (experiment, check) (stopline_check_failed{cause="data"}) and on (experiment) stopline_experiment_state{state="running"}
      == 1
    for: 5m
    labels:
      service: stopline
      severity: warning
    annotations:
      summary: '{{ $labels.experiment }} holds: the {{ $labels.check }} check fails'
      description: Its data cannot be trusted, so it will not advance. Unless it is a trial, the candidate
        is still served, and the critical rules still halt it.
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplinecheckfailed
  - alert: StoplineWinnerUnchecked
    expr: max by (experiment, arm) (stopline_critical_incomplete) == 1 and on (experiment) stopline_experiment_state{state="promoted"}
      == 1
    for: 5m
    labels:
      service: stopline
      severity: warning
    annotations:
      summary: '{{ $labels.experiment }} is promoted, and a leak in {{ $labels.arm }} could go unseen'
      description: Its answers no longer say which documents they used, or the permissions no longer
        cover them or have stopped coming.
      console_url: http://127.0.0.1:8470/console/experiments/{{ $labels.experiment }}
      runbook_url: docs/runbook.md#stoplinewinnerunchecked
  - alert: StoplineKafkaBehind
    expr: max by (topic) (stopline_kafka_lag_seconds) > 60
    for: 2m
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: Stopline is behind on the Kafka topic {{ $labels.topic }}
      description: The oldest unread event has waited {{ $value | humanizeDuration }}. The freshness
        check fails, and assistants are told to serve the baseline, since a critical failure may be
        among those events. A candidate that something else assigns is still served.
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinekafkabehind
  - alert: StoplineKafkaUnreachable
    expr: max(stopline_kafka_up) == 0
    for: 2m
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: Stopline cannot reach Kafka
      description: No event is read, so no critical failure is noticed. The freshness check fails,
        and assistants are told to serve the baseline. A candidate that something else assigns is
        still served.
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinekafkaunreachable
  - alert: StoplineKafkaMessagesLost
    expr: max(stopline_kafka_gaps) > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: Kafka deleted messages before Stopline read them
      description: 'A critical failure may have been among them (gaps: {{ $value }}). Candidates are
        still served, and every verdict holds until an operator accepts the loss.'
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinekafkamessageslost
  - alert: StoplineStoreDataLost
    expr: max(stopline_store_losses) > 0
    for: 0s
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: The store has lost data that it had acknowledged
      description: 'A critical failure or a permission may have been among it (losses: {{ $value }}).
        Every verdict holds until an operator accepts the loss. Candidates are still served, unless
        the log is what was damaged.'
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinestoredatalost
  - alert: StoplineDown
    expr: absent(stopline_info)
    for: 1m
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: No Stopline replica can be scraped
      description: If it is down, no critical failure is noticed, and assistants that ask it for arms
        go back to the baseline. A candidate that something else assigns is still served. If only
        the scrape fails, canaries run on and no other Stopline rule can fire.
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinedown
  - alert: StoplineCriticalRulesBehind
    expr: max by (instance) (stopline_lease_seconds) == 0 unless on () (max(stopline_kafka_up) ==
      0 or max(stopline_kafka_lag_seconds) > 60)
    for: 1m
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: The critical rules on {{ $labels.instance }} are not current
      description: It cannot use the store, or cannot take in what Kafka holds. It tells assistants
        to serve the baseline, and may miss new critical failures until it catches up. A candidate
        that something else assigns is still served.
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinecriticalrulesbehind
  - alert: StoplineMonitorBehind
    expr: max by (instance) ({__name__=~"stopline_look_age_seconds|stopline_traffic_age_seconds"})
      > 120 unless on (instance) stopline_lease_seconds == 0
    for: 3m
    labels:
      service: stopline
      severity: critical
    annotations:
      summary: The monitor on {{ $labels.instance }} is behind
      description: Its oldest figures are {{ $value | humanizeDuration }} old. Candidates are still
        served and critical rules still halt them, but harm, or a candidate served after a halt, may
        go unseen.
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinemonitorbehind
  - alert: StoplineNoticesUndelivered
    expr: max by (channel) (stopline_undelivered_seconds) > 300
    for: 0s
    labels:
      service: stopline
      severity: warning
    annotations:
      summary: Stopline cannot reach {{ $labels.channel }}
      description: Sending has failed for {{ $value | humanizeDuration }}. Halts and decisions wait,
        and go out when it is back.
      console_url: http://127.0.0.1:8470/console
      runbook_url: docs/runbook.md#stoplinenoticesundelivered
