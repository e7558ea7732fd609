//! The daemon: its streams, metrics, episodes and history.

mod capabilities;
mod daemon;
mod episodes;
mod history;
mod live;
mod mirror;
mod observability;
mod recorder;
