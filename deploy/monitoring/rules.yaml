# Each alert has a paragraph in docs/runbook.md.
groups:
  - name: rocemark-recording
    rules:
      - record: instance:rocemark_mismarked_packets:rate5m
        expr: sum by (instance) (rate(rocemark_mismarked_packets_total[5m]))
      - record: instance:rocemark_rewritten_packets:rate5m
        expr: sum by (instance) (rate(rocemark_rewritten_packets_total[5m]))
      - record: port:rocemark_ce:ratio_rate5m
        expr: rate(rocemark_port_ce_received_total[5m]) / rate(rocemark_port_rx_packets_total[5m])
      - record: interface:rocemark_ce:ratio_rate5m
        expr: |
          sum by (instance, interface) (rate(rocemark_ce_packets_total{protocol="roce"}[5m]))
          / sum by (instance, interface) (rate(rocemark_packets_total{protocol="roce"}[5m]))
      - record: port:rocemark_cnp_handled:rate5m
        expr: rate(rocemark_port_cnp_handled_total[5m])
      - record: port:rocemark_loss:rate5m
        expr: |
          sum without (sign) (
            label_replace(rate(rocemark_port_out_of_sequence_total[5m]), "sign", "sequence", "", "")
            or label_replace(rate(rocemark_port_nak_received_total[5m]), "sign", "nak", "", "")
            or label_replace(rate(rocemark_port_implied_naks_total[5m]), "sign", "read", "", "")
            or rate(rocemark_port_ack_timeouts_total[5m])
          )
  - name: rocemark-alerts
    rules:
      - alert: RocemarkMismarked
        expr: |
          instance:rocemark_mismarked_packets:rate5m - instance:rocemark_rewritten_packets:rate5m > 1
          or rocemark_findings{id="mismarked"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Traffic is in the wrong class"
          runbook: docs/runbook.md#rocemarkmismarked
      - alert: RocemarkHostCheck
        expr: sum by (instance, id) (rocemark_host_checks{status="fail"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A host setting contradicts the policy"
          runbook: docs/runbook.md#rocemarkhostcheck
      - alert: RocemarkOffloadedTraffic
        expr: |
          sum by (instance) (rocemark_findings{id="offloaded-traffic",status!="unknown"}) > 0
          unless on (instance) rocemark_mode{mode="observe"} == 1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "The mode enforces a class, but hardware RoCE bypasses it"
          runbook: docs/runbook.md#rocemarkoffloadedtraffic
      - alert: RocemarkTableFull
        expr: rate(rocemark_untracked_packets_total[5m]) > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "The flow table is full"
          runbook: docs/runbook.md#rocemarktablefull
      - alert: RocemarkHookDetached
        expr: rocemark_attached == 0 or rocemark_findings{id="no-interface"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A hook is detached, so nothing is marked or counted there"
          runbook: docs/runbook.md#rocemarkhookdetached
      - alert: RocemarkVerbsProbe
        expr: |
          sum by (instance, id) (rocemark_findings{id=~"cannot-rewrite|rdma-uncovered|tenant-unknown"}) > 0
          or on (instance) sum by (instance) (rocemark_rdma_attached) == 0 and on (instance) rocemark_port_info
          or on (instance) (
            sum by (instance) (increase(rocemark_rdma_missed_requests_total{reason="unreadable"}[15m])) > 0
            or sum by (instance) (increase(rocemark_rdma_connections_total{outcome="failed"}[15m])) > 0
          ) and on (instance) rocemark_rdma_rewriting == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The class of queue pairs is not being enforced"
          runbook: docs/runbook.md#rocemarkverbsprobe
      - alert: RocemarkPath
        expr: rocemark_probe_bad_paths > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Probes do not arrive as they were sent"
          runbook: docs/runbook.md#rocemarkpath
      - alert: RocemarkEpisode
        # A kind has no series before its first episode, which therefore is no increase.
        expr: |
          sum by (instance, id) (increase(rocemark_episodes_total{id=~"qp-failed|pause-storm"}[10m])) > 0
          or sum by (instance, id) (
            rocemark_episodes_total{id=~"qp-failed|pause-storm"} unless rocemark_episodes_total offset 10m
          )
        labels: { severity: warning }
        annotations:
          summary: "A queue pair failed or a link stood still, however briefly"
          runbook: docs/runbook.md#rocemarkepisode
      - alert: RocemarkHistory
        expr: rocemark_history_writing == 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "The history is not being written"
          runbook: docs/runbook.md#rocemarkhistory
  # A busy fabric marks, pauses and damages a frame now and then, all day. So these divide by the work that a port
  # did, and compare it with the node's other rails and with its own past. They are one group, so that the alerts
  # see the records of the same evaluation.
  - name: rocemark-ports
    interval: 30s
    rules:
      - record: port:rocemark_bytes:rate2m
        expr: |
          label_replace(rate(rocemark_port_rx_bytes_total[2m]), "direction", "rx", "", "")
          or label_replace(rate(rocemark_port_tx_bytes_total[2m]), "direction", "tx", "", "")
      - record: port:rocemark_on_wire:ratio_rate2m
        expr: |
          (port:rocemark_bytes:rate2m > 0)
          / ignoring (direction) group_left () (rocemark_port_speed_bytes_per_second > 0)
      - record: port:rocemark_in_use:ratio_rate2m
        expr: port:rocemark_on_wire:ratio_rate2m >= 0.01

      # `direction` is that of the traffic which is held up, so the pauses that a port sends are under "rx".
      - record: port:rocemark_pause_seconds:rate2m
        expr: |
          max without (priority) (
            label_replace(
              rate(rocemark_port_tx_pause_seconds_total[2m]) or rate(rocemark_port_tx_link_pause_seconds_total[2m]),
              "direction", "rx", "", "")
            or label_replace(
              rate(rocemark_port_rx_pause_seconds_total[2m]) or rate(rocemark_port_rx_link_pause_seconds_total[2m]),
              "direction", "tx", "", "")
          )
      # The same, for NICs that count the frames and not their time.
      - record: port:rocemark_pause_frames:rate2m
        expr: |
          max without (priority) (
            label_replace(
              (rate(rocemark_port_tx_pause_total[2m]) unless rocemark_port_tx_pause_seconds_total)
              or (rate(rocemark_port_tx_link_pause_total[2m]) unless rocemark_port_tx_link_pause_seconds_total),
              "direction", "rx", "", "")
            or label_replace(
              (rate(rocemark_port_rx_pause_total[2m]) unless rocemark_port_rx_pause_seconds_total)
              or (rate(rocemark_port_rx_link_pause_total[2m]) unless rocemark_port_rx_link_pause_seconds_total),
              "direction", "tx", "", "")
          )
      # A frame that the NIC sends stands for the time of 14 packets of 4096 bytes, and one from a switch for 56.
      - record: port:rocemark_pause_seconds_per_wire_second:ratio_rate2m
        expr: |
          port:rocemark_pause_seconds:rate2m / port:rocemark_on_wire:ratio_rate2m
          or 14 * 4096 * port:rocemark_pause_frames:rate2m{direction="rx"} / (port:rocemark_bytes:rate2m > 0)
          or 56 * 4096 * port:rocemark_pause_frames:rate2m{direction="tx"} / (port:rocemark_bytes:rate2m > 0)
      # Without the worst rail, the median is that of the other rails for each one that is above it.
      - record: instance:rocemark_pause_seconds_per_wire_second:median_rate2m
        expr: |
          quantile without (device, port) (0.5,
            (port:rocemark_pause_seconds_per_wire_second:ratio_rate2m and port:rocemark_in_use:ratio_rate2m)
            unless topk without (device, port) (1,
              port:rocemark_pause_seconds_per_wire_second:ratio_rate2m and port:rocemark_in_use:ratio_rate2m)
          )
      # mlx5 counts the CNPs that it makes up after a timeout among those that it handled.
      - record: port:rocemark_cnp:ratio_rate2m
        expr: |
          (
            rate(rocemark_port_cnp_handled_total[2m]) - rate(rocemark_port_cnp_slow_restart_total[2m])
            or rate(rocemark_port_cnp_handled_total[2m])
          ) / (rate(rocemark_port_tx_packets_total[2m]) > 0)
      # The share of the node's rails that are paused and get no CNPs. One port alone tells nothing of the fabric.
      - record: instance:rocemark_paused_without_cnps:ratio_rate2m
        expr: |
          avg without (device, port) (
            (port:rocemark_pause_seconds_per_wire_second:ratio_rate2m{direction="tx"} > bool 0)
            * ignoring (direction) group_left () (port:rocemark_cnp:ratio_rate2m == bool 0)
            and port:rocemark_in_use:ratio_rate2m
          )
          and count without (device, port) (port:rocemark_in_use:ratio_rate2m) > 1
      - alert: RocemarkPauseStorm
        # Without DCQCN, pauses are what slows the senders, so both limits are four times as high.
        expr: |
          (port:rocemark_pause_seconds:rate2m >= 0.01 or port:rocemark_pause_frames:rate2m >= 1000)
          and port:rocemark_pause_seconds_per_wire_second:ratio_rate2m >= 0.175
          unless (port:rocemark_pause_seconds_per_wire_second:ratio_rate2m < 0.5)
            < ignoring (device, port) group_left 3 * instance:rocemark_pause_seconds_per_wire_second:median_rate2m
          unless (
            (
              port:rocemark_pause_seconds_per_wire_second:ratio_rate2m < 4 * 0.175
              or (port:rocemark_pause_seconds_per_wire_second:ratio_rate2m < 4 * 0.5)
                < ignoring (device, port) group_left 3 * instance:rocemark_pause_seconds_per_wire_second:median_rate2m
            )
            and ignoring (device, port) instance:rocemark_paused_without_cnps:ratio_rate2m > 0.5
          )
          or (port:rocemark_pause_seconds:rate2m > 0.05 or port:rocemark_pause_frames:rate2m >= 1000)
            unless port:rocemark_pause_seconds_per_wire_second:ratio_rate2m
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Pauses hold up a port's traffic"
          runbook: docs/runbook.md#rocemarkpausestorm

      - record: port:rocemark_ce:ratio_rate2m
        expr: rate(rocemark_port_ce_received_total[2m]) / (rate(rocemark_port_rx_packets_total[2m]) > 0)
      - record: port:rocemark_bytes:median30m
        expr: quantile_over_time(0.5, port:rocemark_bytes:rate2m[30m] offset 2m) > 0
      # `rate` would also fall when scrapes are missed.
      - record: port:rocemark_bytes_to_past:ratio_deriv2m
        expr: |
          (
            label_replace(deriv(rocemark_port_rx_bytes_total[2m]), "direction", "rx", "", "")
            or label_replace(deriv(rocemark_port_tx_bytes_total[2m]), "direction", "tx", "", "")
          ) / port:rocemark_bytes:median30m
      - alert: RocemarkCongestion
        # A fall of more than 90% is a job that has ended. `irate` shows that before the two minutes have passed.
        expr: |
          (port:rocemark_ce:ratio_rate2m >= 0.5 unless rate(rocemark_port_cnp_sent_total[2m]) == 0)
          or (
            (port:rocemark_ce:ratio_rate2m >= 0.002)
              >= 3 * quantile_over_time(0.5, port:rocemark_ce:ratio_rate2m[30m] offset 2m)
            or (port:rocemark_cnp:ratio_rate2m >= 0.0005)
              >= 3 * quantile_over_time(0.5, port:rocemark_cnp:ratio_rate2m[30m] offset 2m)
          )
            and count without (direction) (port:rocemark_bytes_to_past:ratio_deriv2m >= 0.1 <= 0.85) == 2
            and irate(rocemark_port_rx_bytes_total[2m])
              >= ignoring (direction) 0.1 * port:rocemark_bytes:median30m{direction="rx"}
          or sum by (instance, interface) (rate(rocemark_ce_packets_total{protocol="roce"}[2m]))
            / sum by (instance, interface) (rate(rocemark_packets_total{protocol="roce"}[2m])) >= 0.5
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "Most RoCE packets are marked CE, or throughput fell as marks rose"
          runbook: docs/runbook.md#rocemarkcongestion

      - record: port:rocemark_resent:increase2m
        expr: |
          sum without (sign) (
            label_replace(increase(rocemark_port_nak_received_total[2m]), "sign", "nak", "", "")
            or label_replace(increase(rocemark_port_implied_naks_total[2m]), "sign", "read", "", "")
            or label_replace(increase(rocemark_port_ack_timeouts_total[2m]), "sign", "timeout", "", "")
          )
      - record: port:rocemark_out_of_sequence:ratio_rate2m
        expr: |
          rate(rocemark_port_out_of_sequence_total[2m]) / (rate(rocemark_port_rx_packets_total[2m]) > 0)
          and ignoring (direction) port:rocemark_in_use:ratio_rate2m
      - record: instance:rocemark_out_of_sequence:median_rate2m
        expr: |
          quantile without (device, port) (0.5,
            port:rocemark_out_of_sequence:ratio_rate2m
            unless topk without (device, port) (1, port:rocemark_out_of_sequence:ratio_rate2m)
          )
      # The ranks of a collective send about as much as they receive.
      - record: port:rocemark_two_way_bytes:rate2m
        expr: |
          sum without (direction) (port:rocemark_bytes:rate2m)
          and count without (direction) (port:rocemark_bytes:rate2m > 0) == 2
          and max without (direction) (port:rocemark_bytes:rate2m)
            <= 2 * min without (direction) (port:rocemark_bytes:rate2m)
      # Packet spraying puts requests out of sequence on all rails. Loss would make the port resend its own too.
      - record: port:rocemark_reordered:increase2m
        expr: |
          increase(rocemark_port_out_of_sequence_total[2m])
          and port:rocemark_two_way_bytes:rate2m
          and (
            port:rocemark_resent:increase2m < 5
            or port:rocemark_resent:increase2m <= 1e-6 * increase(rocemark_port_tx_packets_total[2m])
          )
          unless port:rocemark_out_of_sequence:ratio_rate2m
            > ignoring (device, port) group_left 3 * instance:rocemark_out_of_sequence:median_rate2m
      - record: port:rocemark_sequence_errors:increase2m
        expr: |
          sum without (sign) (
            label_replace(
              increase(rocemark_port_out_of_sequence_total[2m]) unless port:rocemark_reordered:increase2m,
              "sign", "sequence", "", "")
            or label_replace(increase(rocemark_port_nak_received_total[2m]), "sign", "nak", "", "")
            or label_replace(increase(rocemark_port_implied_naks_total[2m]), "sign", "read", "", "")
          )
      - alert: RocemarkLoss
        expr: |
          (
            port:rocemark_sequence_errors:increase2m >= 5
            unless port:rocemark_sequence_errors:increase2m
              <= 1e-6 * (increase(rocemark_port_rx_packets_total[2m]) + increase(rocemark_port_tx_packets_total[2m]))
          )
          or rate(rocemark_port_ack_timeouts_total[2m]) > 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "RoCE packets are being lost"
          runbook: docs/runbook.md#rocemarkloss

      # One damaged frame can be in all three counters.
      - record: port:rocemark_damaged:increase2m
        expr: |
          max without (sign) (
            label_replace(increase(rocemark_port_crc_errors_total[2m]), "sign", "crc", "", "")
            or label_replace(increase(rocemark_port_symbol_errors_total[2m]), "sign", "symbol", "", "")
            or label_replace(increase(rocemark_port_fec_errors_total[2m]), "sign", "fec", "", "")
          )
      - alert: RocemarkLink
        expr: |
          increase(rocemark_port_link_downs_total[15m]) > 0
          or (
            port:rocemark_damaged:increase2m >= 5
            unless port:rocemark_damaged:increase2m <= 1e-6 * increase(rocemark_port_rx_packets_total[2m])
          )
        labels: { severity: warning }
        annotations:
          summary: "A link went down, or damages frames"
          runbook: docs/runbook.md#rocemarklink
      - alert: RocemarkWornLink
        expr: |
          rate(rocemark_port_fec_corrected_bits_total[2m]) / (8 * rocemark_port_speed_bytes_per_second > 0) >= 1e-5
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "FEC corrects one bit in 100,000 or more"
          runbook: docs/runbook.md#rocemarkwornlink

      # A NIC of another model, which has other firmware, may be slower by design. So may a bond.
      - record: port:rocemark_speed_bytes_per_second:by_firmware
        expr: |
          (rocemark_port_speed_bytes_per_second > 0) * ignoring (firmware, bond) group_right ()
          label_replace(
            max without (netdev, link_layer, state, function) (rocemark_port_info{firmware!=""}),
            "bond", "yes", "device", ".*bond.*")
      # How many of those have this port's speed. `count_values` turns the speed into a label to join on.
      - record: port:rocemark_same_speed:count
        expr: |
          sum without (speed) (
            count_values without () ("speed", port:rocemark_speed_bytes_per_second:by_firmware)
            * ignoring (device, port) group_left
            count_values without (device, port) ("speed", port:rocemark_speed_bytes_per_second:by_firmware)
          )
      - record: instance:rocemark_speed_bytes_per_second:commonest
        expr: |
          max without (device, port) (
            port:rocemark_speed_bytes_per_second:by_firmware
            and topk without (device, port) (1, port:rocemark_same_speed:count)
          )
      - record: port:rocemark_two_way_bytes_to_fastest:ratio_rate2m
        expr: |
          port:rocemark_two_way_bytes:rate2m * ignoring (firmware, bond) group_right ()
            (port:rocemark_speed_bytes_per_second:by_firmware > bool 0)
          / ignoring (device, port) group_left () max without (device, port) (
            port:rocemark_two_way_bytes:rate2m * ignoring (firmware, bond) group_right () (
              port:rocemark_speed_bytes_per_second:by_firmware == bool ignoring (device, port) group_left ()
                max without (device, port) (port:rocemark_speed_bytes_per_second:by_firmware)
            ) > 0
          )
      - alert: RocemarkSlowLink
        # A port that moves the same bytes as a faster one is a rail of the same job, however few rails there are.
        expr: |
          (
            rocemark_port_speed_bytes_per_second and ignoring (firmware, bond) (
              port:rocemark_speed_bytes_per_second:by_firmware
                < ignoring (device, port) group_left instance:rocemark_speed_bytes_per_second:commonest
              and 3 * port:rocemark_same_speed:count
                <= ignoring (device, port) group_left max without (device, port) (port:rocemark_same_speed:count)
              or port:rocemark_speed_bytes_per_second:by_firmware < ignoring (device, port) group_left
                max without (device, port) (port:rocemark_speed_bytes_per_second:by_firmware)
              and port:rocemark_two_way_bytes_to_fastest:ratio_rate2m >= 0.9 <= 1.1
            )
            or rocemark_port_speed_bytes_per_second < max_over_time(rocemark_port_speed_bytes_per_second[30m])
          )
          and ignoring (direction) port:rocemark_in_use:ratio_rate2m
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "A link in use is slower than the node's other rails, or than it was"
          runbook: docs/runbook.md#rocemarkslowlink
