//! Everything that is shown: tables, JSON, CSV, metrics, the terminal screen and HTML.

pub mod catalogue;
pub mod episode;
mod flow;
pub mod html;
pub mod metrics;
pub mod past;
mod pasting;
mod port;
mod printer;
mod qp;
mod records;
pub mod stderr;
mod table;
pub mod times;
pub mod top;
mod traffic;
pub mod units;

pub use flow::FlowRecord;
pub use pasting::CommandOptions;
pub use port::PortRecord;
pub use printer::{Format, Printer, is_closed_pipe};
pub use qp::QpRecord;
pub use records::{Ready, StatusRecord, TosRecord};
pub use table::Look;
pub use traffic::Selection;
