use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Result, bail};
use roce_audit::host::tos_as_dscp;
use roce_common::packet::ecn;
use roce_enforce::datapath::rdma::ClassNotice;
use roce_enforce::exec::{Classes, FabricClass, FabricMap};
use roce_enforce::tenants::policy_here;
use roce_linux::Root;
use roce_linux::host::inventory;
use roce_linux::nldev::DEVICES;
use roce_model::host::Driver;
use roce_model::policy::{Dscp, Policy, Tos, matches_any};
use roce_model::text::{printable, some_of};

use super::Common;
use super::arguments::{MaybeTos, choice, tos};

/// Start a job in its own traffic class, also on hardware NICs; the host is left alone
#[derive(clap::Args)]
#[command(
    after_help = "Without an option, the class is the policy's, or one that the job's variables set and the policy
allows. rocemark becomes the job, so its exit status and signals are the job's own. Across nodes, put
`rocemark exec` inside the launcher.

Examples:
  rocemark exec -- python train.py
  srun rocemark exec --dscp 10 -- ./checkpoint"
)]
pub struct Exec {
    /// The whole ToS byte; -1 sets nothing
    #[arg(long, value_name = "TOS", value_parser = tos, allow_negative_numbers = true, group = "class")]
    tos: Option<MaybeTos>,
    /// A DSCP, by number or name; it gets ECT(0)
    #[arg(long, value_name = "DSCP", allow_negative_numbers = true, group = "class")]
    dscp: Option<Dscp>,
    /// One of libfabric's traffic classes
    #[arg(long, value_parser = choice::<FabricClass>(), value_name = "CLASS", ignore_case = true, group = "class")]
    fi_class: Option<FabricClass>,
    /// What that class is turned into
    #[arg(long, value_parser = choice::<FabricMap>(), value_name = "MAP", default_value = "dscp", requires = "fi_class")]
    fi_map: FabricMap,
    /// The job and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let of_site = common.policy()?;
        let named =
            self.dscp.map(Dscp::with_ect).or(self.fi_class.map(|class| class.tos(self.fi_map)));
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        if !matches!(self.tos, Some(MaybeTos(None))) {
            let asked = self.tos.map_or(named, |MaybeTos(tos)| tos);
            let root = common.root()?;
            let policy = policy_here(of_site.clone(), common.policy.is_some(), &root);
            let roce = &policy.roce;
            let classes = Classes::new(asked, &policy, &root);
            let tos = classes.job;
            // A job that chose no class of its own may get another from the probe: that is the
            // site's policy at work.
            let own = classes.kept.values().copied().filter(|tos| tos.dscp() != roce.dscp);
            let notices = ClassNotice::in_force(&root);
            let is_of_other_policy = common.policy.is_some()
                && notices.iter().any(|notice| notice.dscp != of_site.roce.dscp);
            let named = asked.or(is_of_other_policy.then_some(tos));
            require_to_last(own.chain(named), &notices, &root)?;
            for (variable, own) in &classes.overridden {
                log::warn!(
                    "{}={own} becomes {tos}, as the policy does not allow DSCP {}",
                    printable(variable),
                    own.dscp()
                );
            }
            let misreading = misreading_devices(&root, &policy);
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
            classes.set(&mut command)?;
        }
        let error = command.exec();
        log::error!("cannot run {}: {error}", self.command[0].display());
        // As shells do.
        Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
    }
}

fn require_to_last(
    chosen: impl Iterator<Item = Tos>,
    notices: &[ClassNotice],
    root: &Root,
) -> Result<()> {
    for asked in chosen {
        if let Some(given) = notices.iter().find_map(|notice| notice.undoes(asked, root)) {
            bail!(
                "the job was not started: this node's verbs kprobe would turn its DSCP {0} into \
                 {given}. Ask for DSCP {given}, or have {0} put in the policy in force, under \
                 allow in [roce] or in a rule",
                asked.dscp()
            );
        }
    }
    Ok(())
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
