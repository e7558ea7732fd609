//! The daemon: its streams, metrics, episodes and history.

mod daemon;
mod live;
mod mirror;
mod observability;
