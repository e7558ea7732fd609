//! Everything that is shown: tables, JSON, CSV, metrics, the terminal screen and HTML.

pub mod catalogue;
mod cause;
mod checklist;
pub mod episode;
mod flow;
mod gate;
pub mod html;
mod job;
pub mod metrics;
pub mod past;
mod pasting;
mod path;
mod port;
mod printer;
mod qp;
mod rdma;
mod records;
pub mod stderr;
mod switch_port;
mod table;
pub mod times;
pub mod top;
mod traffic;
pub mod units;

pub use flow::FlowRecord;
pub use gate::Gate;
pub use job::JobRecord;
pub use pasting::CommandOptions;
pub use port::PortRecord;
pub use printer::{Format, Printer, is_closed_pipe};
pub use qp::QpRecord;
pub use rdma::RdmaRecord;
pub use records::{CaptureRecord, Ready, StatusRecord, TosRecord};
pub use switch_port::SwitchPort;
pub use table::Look;
pub use traffic::Selection;
