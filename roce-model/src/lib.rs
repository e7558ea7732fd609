//! What rocemark knows about traffic, hosts and their policy. This crate does no I/O.
//!
//! Sources count into a [`Ledger`]. A [`Window`] is what that holds for some time, and detectors
//! turn windows into [`Finding`]s about [`Entity`]s. A [`timeline::Timeline`] keeps the same counts
//! for many nodes and times, and windows are cut from it too.

#![forbid(unsafe_code)]

pub mod baseline;
pub mod ets;
pub mod flows;
pub mod host;
pub mod job;
pub mod listing;
pub mod policy;
pub mod probe;
pub mod self_test;
pub mod steering;
pub mod text;
pub mod timeline;

mod cause;
mod change;
mod entity;
mod episode;
mod finding;
mod fix;
mod gap;
mod kind;
mod ledger;
mod meter;
mod metric;
mod source;
mod time;
mod values;
mod window;

pub use cause::{Cause, CauseId, Confidence, Place};
pub use change::{ChangePoint, Impact, ImpactBasis};
pub use entity::Entity;
pub use episode::Episode;
pub use finding::{Finding, Mistake, Status, any_fail, worst_first};
pub use fix::{Fix, FixPart, Invocation, Rocemark};
pub use gap::{Gap, MissingCounter};
pub use kind::{Course, Kind};
pub use ledger::{Ledger, LinkLayer};
pub use meter::{Meter, stretch};
pub use metric::{Metric, MetricColumn, Split, Unit};
pub use source::{Source, Turn};
pub use time::{Moment, Span, is_on_wall_clock};
pub use values::{PRIORITIES, Series, Values};
pub use window::{Observation, Window};
