use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;
use roce_common::packet::ecn;
use roce_model::host::Driver;
use roce_model::policy::{Dscp, Policy, matches_any};
use roce_model::text::{printable, some_of};

use super::Common;
use super::arguments::{MaybeTos, tos};
use crate::audit::host::tos_as_dscp;
use crate::enforce::exec::{self, FabricClass, FabricMap};
use crate::sources::host::inventory;
use crate::sys::Root;
use crate::sys::nldev::DEVICES;

/// Start a job in its own traffic class, also on hardware NICs; the host is left alone
#[derive(clap::Args)]
#[command(
    after_help = "Without an option, the class is the policy's. rocemark becomes the job, so its exit status and
signals are the job's own. Across nodes, put `rocemark exec` inside the launcher.

Examples:
  rocemark exec -- python train.py
  srun rocemark exec --dscp 10 -- ./checkpoint"
)]
pub struct Exec {
    /// The whole ToS byte; -1 sets nothing
    #[arg(long, value_name = "N", value_parser = tos, allow_negative_numbers = true, group = "class")]
    tos: Option<MaybeTos>,
    /// A DSCP, by number or name; it gets ECT(0)
    #[arg(long, value_name = "N", allow_negative_numbers = true, group = "class")]
    dscp: Option<Dscp>,
    /// One of libfabric's traffic classes
    #[arg(long, value_enum, value_name = "CLASS", ignore_case = true, group = "class")]
    fi_class: Option<FabricClass>,
    /// What that class is turned into
    #[arg(long, value_enum, value_name = "MAP", default_value_t, requires = "fi_class")]
    fi_map: FabricMap,
    /// The job and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        let roce = &policy.roce;
        let named =
            self.dscp.map(Dscp::with_ect).or(self.fi_class.map(|class| class.tos(self.fi_map)));
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        if let Some(tos) = self.tos.map_or(named.or(Some(roce.tos())), |MaybeTos(tos)| tos) {
            let misreading = misreading_devices(&common.root()?, &policy);
            if !misreading.is_empty() {
                log::warn!(
                    "on {}, ToS {tos} is not known to give DSCP {}: {}. Start the job without \
                     `rocemark exec`, or {}",
                    some_of(misreading.iter().map(|name| printable(name)), 4),
                    tos.dscp(),
                    tos_as_dscp::CAUSE,
                    tos_as_dscp::FIX
                );
            } else if self.tos.is_some() && tos.0 == roce.dscp.value() && tos.0 != 0 {
                log::warn!("--tos {tos} is DSCP {}; for DSCP {tos}, use --dscp {tos}", tos.dscp());
            }
            if tos.0 & ecn::MASK == ecn::CE {
                log::warn!(
                    "ToS {tos} marks every packet as congested; {} does not",
                    tos.dscp().with_ect()
                );
            }
            exec::set_class(&mut command, tos, &common.root()?)?;
        }
        let error = command.exec();
        log::error!("cannot run {}: {error}", self.command[0].display());
        // As shells do.
        Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
    }
}

/// It runs for every rank, so it asks no firmware.
fn misreading_devices(root: &Root, policy: &Policy) -> Vec<String> {
    let mut devices = inventory::devices(root, &policy.host.exclude);
    devices.retain(|device| {
        let driver = root.link_name(&format!("{DEVICES}/{device}/device/driver"));
        inventory::takes_tos_as_dscp(root, Driver::named(driver.as_ref().unwrap_or(device)))
            && !matches_any(&policy.host.takes_tos, device)
    });
    devices
}
