//! A table of cases for each rule: inputs on which it fires, and near misses on which it must not.

mod input;

mod bond_imbalance;
mod capture_incomplete;
mod ce_without_cnp;
mod cnp_class;
mod cnp_without_ce;
mod congestion;
mod counters_missing;
mod dcbx_mismatch;
mod ecn_cleared;
mod forced_class;
mod history_incomplete;
mod incast;
mod link_down;
mod link_errors;
mod link_flap;
mod link_wear;
mod loss;
mod low_port_entropy;
mod mismarked;
mod mrc;
mod not_ect;
mod offloaded_traffic;
mod one_way_marking;
mod path_loss;
mod path_mtu;
mod pause_storm;
mod port_vanished;
mod qp_failed;
mod qp_stuck;
mod rdma_namespaces;
mod rdma_ports;
mod receiver_not_ready;
mod remarked;
mod reordering;
mod rocev1;
mod rule_unknown;
mod slow_cnp;
mod slow_link;
mod source_failed;
mod switch_drop;
mod table_full;
mod tcp_ecn_off;
mod tcp_in_lossless_class;
mod tos_dscp_confusion;
mod unparsed;
mod unreachable;

use std::time::Duration;

use input::*;
use roce_common::packet::Class;
use roce_model::Metric::*;
use roce_model::Status::{Fail, Unknown, Warn};
use roce_model::flows::{Mac, SourceKind, Totals};
use roce_model::host::QueuePair;
use roce_model::policy::{Dscp, Tos};
use roce_model::probe::Path;
use roce_model::{Entity, Gap, Kind, Series, Status, Values};

/// Makes a test of each rule's table.
macro_rules! tables {
    ($($rule:ident),* $(,)?) => {
        $(
            #[test]
            fn $rule() {
                $rule::cases().iter().for_each(|case| case.check(super::$rule::KIND));
            }
        )*

        fn tables() -> Vec<(&'static Kind, Vec<Case>)> {
            vec![$((super::$rule::KIND, $rule::cases())),*]
        }
    };
}

tables! {
    bond_imbalance, capture_incomplete, ce_without_cnp, cnp_class, cnp_without_ce, congestion,
    counters_missing, dcbx_mismatch, ecn_cleared, forced_class, history_incomplete, incast,
    link_down, link_errors, link_flap, link_wear, loss, low_port_entropy, mismarked, mrc, not_ect,
    offloaded_traffic, one_way_marking, path_loss, path_mtu, pause_storm, port_vanished, qp_failed,
    qp_stuck, rdma_namespaces, rdma_ports, receiver_not_ready, remarked, reordering, rocev1,
    rule_unknown, slow_cnp, slow_link, source_failed, switch_drop, table_full, tcp_ecn_off,
    tcp_in_lossless_class, tos_dscp_confusion, unparsed, unreachable,
}

#[test]
fn every_kind_has_a_case_that_fires_and_a_near_miss() {
    let tables = tables();
    for kind in crate::symptom_kinds().chain(crate::gap_kinds()) {
        let cases = || tables.iter().filter(|(of, _)| *of == kind).flat_map(|(_, cases)| cases);
        assert!(cases().any(|case| case.expected.is_some()), "no case fires {}", kind.id);
        assert!(cases().any(|case| case.expected.is_none()), "{} has no near miss", kind.id);
    }
}

#[test]
fn healthy_input_fires_no_rule() {
    let port = nic([(RxPackets, 1000), (CeReceived, 0), (OutOfSequence, 0)]);
    let input = Input::of(((HEALTHY, port), (queue_pair(106), probes(0))));
    for kind in crate::symptom_kinds().chain(crate::gap_kinds()) {
        assert_eq!(input.findings(kind), []);
    }
}

/// Unlike a capture's reader, the BPF programs count MRC's other classes as mismarked.
#[test]
fn mrc_as_the_bpf_programs_count_it_has_no_symptom() {
    let mrc = Connection { is_mrc: true, tos: 24, reply_tos: 192, ..HEALTHY };
    let one_way = Connection { sender: 2, tos: 106, ..mrc };
    let input = Input::of(([mrc, one_way], mismarked_packets(300)));
    for kind in crate::symptom_kinds() {
        assert_eq!(input.findings(kind), []);
    }
    let with_expired_flows = Input::of((mrc, mismarked_packets(300)));
    assert_eq!(with_expired_flows.findings(super::mismarked::KIND)[0].status, Unknown);
}

// The subjects of findings about the parts in `input`.
const SENDER: &str = "10.0.0.1";
const RECEIVER: &str = "10.0.0.9";
const PATH: &str = "10.0.0.1 > 10.0.0.9";
const HOPS: &str = "hop0 > hop1";
const PORT: &str = "mlx5_0/1";
const STATION: &str = "02:02:02:02:02:02";
const MAC: Mac = Mac([2; 6]);

fn port() -> Entity {
    Entity::Port { node: None, port: PORT.into() }
}

/// A second of a 400G rail that is on the wire for a quarter of it, both ways, with these counts.
fn rail<S: Into<Series>>(counts: impl IntoIterator<Item = (S, u64)>) -> PortOrPair {
    let work = [
        (RxBytes, 12_500_000_000),
        (TxBytes, 12_500_000_000),
        (RxPackets, 3_000_000),
        (TxPackets, 3_000_000),
        (SpeedMbps, 400_000),
    ];
    let counts = counts.into_iter().map(|(series, count)| (series.into(), count));
    nic(work.into_iter().map(|(metric, count)| (Series::from(metric), count)).chain(counts))
}

/// One connection, captured before and after a router, with the ToS byte seen at each.
fn at_two_hops(before: u8, after: u8) -> [Connection; 2] {
    [Connection { tos: before, ..HEALTHY }, Connection { tos: after, hops: 1, ..HEALTHY }]
}

pub struct Case {
    name: &'static str,
    input: Input,
    /// The status and subject of the rule's only finding. `None` for a near miss.
    expected: Option<(Status, &'static str)>,
    evidence: Option<Values>,
    words: &'static str,
}

fn silent(name: &'static str, input: impl Part) -> Case {
    Case { name, input: Input::of(input), expected: None, evidence: None, words: "" }
}

fn fires(name: &'static str, input: impl Part, status: Status, subject: &'static str) -> Case {
    Case { expected: Some((status, subject)), ..silent(name, input) }
}

impl Case {
    fn with_evidence<S: Into<Series>>(self, counts: impl IntoIterator<Item = (S, u64)>) -> Self {
        Self { evidence: Some(counts.into_iter().collect()), ..self }
    }

    /// For evidence that only the finding's message has.
    fn saying(self, words: &'static str) -> Self {
        Self { words, ..self }
    }

    fn check(&self, kind: &Kind) {
        let name = self.name;
        let findings = self.input.findings(kind);
        let found: Vec<_> = findings.iter().map(|it| (it.status, it.subject.as_str())).collect();
        assert_eq!(found, self.expected.as_slice(), "{name}");
        for finding in findings {
            assert_eq!(finding.kind, kind, "{name}");
            assert!(finding.message.contains(self.words), "{name}: {}", finding.message);
            if self.evidence.is_some() {
                assert_eq!(finding.evidence, self.evidence, "{name}");
            }
        }
    }
}
