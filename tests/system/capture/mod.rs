//! Reading captures, mirrors and sFlow.

mod captures;
mod findings;
mod sequence;
mod sflow;
mod sflow_counters;
mod sniffer;
mod tunnels;
