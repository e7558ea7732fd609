use std::process::ExitCode;

use anyhow::Result;
use roce_model::policy::Dscp;

use super::Common;
use super::arguments::{MaybeTos, tos};
use crate::output::TosRecord;

/// Explain a ToS byte or a DSCP, and what to set for it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rocemark tos 106\n  rocemark tos AF31\n  rocemark tos --dscp 26"
)]
pub struct ExplainTos {
    /// A ToS byte (106, 0x6a), a DSCP's name (AF31), or -1
    #[arg(value_parser = tos, allow_negative_numbers = true, required_unless_present = "dscp")]
    value: Option<MaybeTos>,
    /// Start from a DSCP instead
    #[arg(long, value_name = "DSCP", conflicts_with = "value")]
    dscp: Option<Dscp>,
}

impl ExplainTos {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let tos = self.value.map_or(self.dscp.map(Dscp::with_ect), |MaybeTos(tos)| tos);
        let record = TosRecord::new(tos, common.policy()?.roce.dscp);
        common.print(|out| Ok(out.tos(record)?))?;
        Ok(ExitCode::SUCCESS)
    }
}
