//! One detector for each kind of finding, whatever its evidence is.

pub mod bond_imbalance;
pub mod capture_incomplete;
pub mod ce_without_cnp;
pub mod cnp_class;
pub mod cnp_without_ce;
pub mod congestion;
pub mod counters_missing;
pub mod dcbx_mismatch;
pub mod ecn_cleared;
pub mod forced_class;
pub mod history_incomplete;
pub mod incast;
pub mod link_down;
pub mod link_errors;
pub mod link_flap;
pub mod link_wear;
pub mod loss;
pub mod low_port_entropy;
pub mod mismarked;
pub mod mrc;
pub mod not_ect;
pub mod offloaded_traffic;
pub mod one_way_marking;
pub mod path_loss;
pub mod path_mtu;
pub mod pause_storm;
pub mod port_vanished;
pub mod qp_failed;
pub mod qp_stuck;
pub mod rdma_namespaces;
pub mod rdma_ports;
pub mod receiver_not_ready;
pub mod remarked;
pub mod reordering;
pub mod rocev1;
pub mod rule_unknown;
pub mod slow_cnp;
pub mod slow_link;
pub mod source_failed;
pub mod switch_drop;
pub mod table_full;
pub mod tcp_ecn_off;
pub mod tcp_in_lossless_class;
pub mod tos_dscp_confusion;
pub mod unparsed;
pub mod unreachable;

#[cfg(test)]
mod tests;

use roce_model::{Finding, Kind};

use crate::scene::Scene;

pub(crate) type Detector = (&'static Kind, fn(&Scene<'_>) -> Vec<Finding>);

/// What is wrong with the traffic. Findings of one status are listed in this order, and of those
/// that tell of the same mistake, the first stands for the others.
pub(crate) const SYMPTOMS: &[Detector] = &[
    (remarked::KIND, remarked::detect),
    (ecn_cleared::KIND, ecn_cleared::detect),
    (tos_dscp_confusion::KIND, tos_dscp_confusion::detect),
    (mismarked::KIND, mismarked::detect),
    (forced_class::KIND, forced_class::detect),
    (one_way_marking::KIND, one_way_marking::detect),
    (not_ect::KIND, not_ect::detect),
    (cnp_class::KIND, cnp_class::detect),
    (tcp_in_lossless_class::KIND, tcp_in_lossless_class::detect),
    (tcp_ecn_off::KIND, tcp_ecn_off::detect),
    (congestion::KIND, congestion::detect),
    (incast::KIND, incast::detect),
    (slow_cnp::KIND, slow_cnp::detect),
    (ce_without_cnp::KIND, ce_without_cnp::detect),
    (cnp_without_ce::KIND, cnp_without_ce::detect),
    (reordering::KIND, reordering::detect),
    (link_down::KIND, link_down::detect),
    (link_flap::KIND, link_flap::detect),
    (link_errors::KIND, link_errors::detect),
    (slow_link::KIND, slow_link::detect),
    (link_wear::KIND, link_wear::detect),
    (qp_failed::KIND, qp_failed::detect),
    (qp_stuck::KIND, qp_stuck::detect),
    (unreachable::KIND, unreachable::detect),
    (path_loss::KIND, path_loss::detect),
    (path_mtu::KIND, path_mtu::detect),
    (loss::KIND, loss::detect),
    (receiver_not_ready::KIND, receiver_not_ready::detect),
    (pause_storm::KIND, pause_storm::detect),
    (low_port_entropy::KIND, low_port_entropy::detect),
    (bond_imbalance::KIND, bond_imbalance::detect),
    (dcbx_mismatch::KIND, dcbx_mismatch::detect),
    (rocev1::KIND, rocev1::detect),
    (switch_drop::KIND, switch_drop::detect),
];

/// What could not be seen.
pub(crate) const GAPS: &[Detector] = &[
    (capture_incomplete::KIND, capture_incomplete::detect),
    (history_incomplete::KIND, history_incomplete::detect),
    (table_full::KIND, table_full::detect),
    (unparsed::KIND, unparsed::detect),
    (mrc::KIND, mrc::detect),
    (offloaded_traffic::KIND, offloaded_traffic::detect),
    (counters_missing::KIND, counters_missing::detect),
    (port_vanished::KIND, port_vanished::detect),
    (source_failed::KIND, source_failed::detect),
    (rdma_namespaces::KIND, rdma_namespaces::detect),
    (rdma_ports::KIND, rdma_ports::detect),
    (rule_unknown::KIND, rule_unknown::detect),
];
