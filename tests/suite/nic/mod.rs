//! Counters of ports and of queue pairs.

mod counters;
mod firmware;
mod health;
mod links;
mod owners;
mod pods;
mod qp_counters;
mod qp_flows;
mod top;
mod top_verdict;
