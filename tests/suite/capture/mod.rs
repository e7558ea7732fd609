//! Reading captures, mirrors and sFlow.

mod both_ends;
mod captures;
mod congestion;
mod field_captures;
mod findings;
mod mrc;
mod pairing;
mod pairing_chance;
mod path_mtu;
mod pause_storms;
mod sequence;
mod sflow;
mod sflow_counters;
mod sniffer;
mod spraying;
mod tunnels;
mod two_points;
mod without_dcqcn;
