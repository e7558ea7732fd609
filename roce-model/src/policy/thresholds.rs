//! When a measurement becomes a finding.

use std::time::Duration;

use super::section::{Parsed, Value};

macro_rules! thresholds {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, $parse:expr;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Thresholds {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for Thresholds {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Thresholds {
            pub const KEYS: &[&str] = &[$(stringify!($name)),*];

            pub(super) fn parse(value: Value<'_>) -> Parsed<Self> {
                let section = value.section("[thresholds]", Self::KEYS)?;
                let mut thresholds = Self::default();
                $(section.set(stringify!($name), &mut thresholds.$name, $parse)?;)*
                Ok(thresholds)
            }
        }
    };
}

fn count(value: Value<'_>) -> Parsed<u64> {
    value.integer(1..=i64::MAX)
}

thresholds! {
    /// Fewer CE marks or CNPs than this prove nothing.
    min_marks: u64 = 5, count;
    /// The share of packets that are marked CE or answered by a CNP.
    congestion_ratio: f64 = 0.01, Value::ratio;
    /// Congested senders to one receiver.
    incast_senders: u64 = 3, count;
    /// The median time from a CE mark to its CNP.
    slow_cnp: Duration = Duration::from_micros(500), Value::duration;
    /// Sequence NAKs, retransmissions and timeouts.
    loss_events: u64 = 1, count;
    rnr_naks: u64 = 1, count;
    /// The share of time that a priority is paused.
    pause_ratio: f64 = 0.05, Value::ratio;
    /// Pause frames a second, where their duration is not known.
    pause_rate: u64 = 1000, count;
    /// Queue pairs between two hosts from which their source ports are judged.
    entropy_qps: u64 = 4, count;
    /// Source ports for each of those queue pairs.
    entropy_ratio: f64 = 0.5, Value::ratio;
    /// Smaller TCP flows are not worth a word about ECN.
    tcp_ecn_bytes: u64 = 100_000, count;
    /// RDMA packets that the NIC moved and BPF did not see.
    offloaded_packets: u64 = 1000, count;
    /// The window over which a capture's peak rates are taken.
    burst_window: Duration = Duration::from_micros(100), Value::duration;
}
