//! The flight recorder: what the agent saw, kept in an SQLite file of bounded size.
//!
//! The agent hands each interval to its recorder as an [`IntervalEntry`]. All that touches the file
//! happens on another thread, so that no state of the disk holds up marking or counting.

mod entry;
pub mod episodes;
pub mod file;
mod into_timeline;
pub mod queue_pairs;
mod replay;
mod room;
pub mod runs;
pub mod settings;
pub mod windows;
mod writer;

pub use entry::{IntervalCounts, IntervalEntry};
pub use file::{explain, open_to_read, recent_copy};
pub use into_timeline::add_to_timeline;
pub use replay::History;
pub use room::trouble;
pub use writer::Writer;

pub const DEFAULT_PATH: &str = "var/lib/rocemark/history.db";
pub const DEFAULT_BYTES: u64 = 256 << 20;
pub const LEAST_BYTES: u64 = 8 << 20;
