//! The daemon: its streams, metrics, episodes and history.

mod busy;
mod episodes;
mod history;
mod model;
mod nri;
mod recorder;
