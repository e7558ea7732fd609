//! Everything that is shown: tables, JSON, CSV, metrics, the terminal screen and HTML.

pub mod episode;
mod flow;
pub mod html;
pub mod metrics;
mod nic;
mod pasting;
mod printer;
mod records;
pub mod stderr;
mod table;
pub mod top;
mod traffic;
pub mod units;

pub use flow::FlowRecord;
pub use nic::{PortRecord, QpRecord};
pub use pasting::CommandOptions;
pub use printer::{Format, Printer};
pub use records::{Ready, StatusRecord, TosRecord};
pub use table::Look;
pub use traffic::Selection;
