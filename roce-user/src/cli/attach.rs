use std::process::ExitCode;

use anyhow::Result;

use super::Common;
use super::arguments::{Attaching, Pinned};
use crate::datapath::{self, Attachment, Request};
use crate::text::{printable_path, some_of};

/// Attach and exit; marking and counting go on with no process. A second attach updates in place
#[derive(clap::Args)]
#[command(mut_arg("interfaces", |interfaces| interfaces.required(true)))]
#[command(
    after_help = "Without --policy it keeps the pinned policy, and without --mode too, the pinned mode.

Examples:
  sudo rocemark attach -i 'ens*' --mode rewrite
  sudo rocemark attach -i 'ens*' --mode rewrite --policy new.toml    swap the policy"
)]
pub struct Attach {
    #[command(flatten)]
    attaching: Attaching,
    #[command(flatten)]
    pinned: Pinned,
}

impl Attach {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let request = self.attaching.request(common, &common.policy()?)?;
        drop(Attachment::start(Request {
            pins: Some(self.pinned.pins()),
            follows: false,
            ..request
        })?);
        super::status::show(common, self.pinned.pins(), false)
    }
}

/// Remove what `attach` put in place, and nothing else
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark detach
  sudo rocemark detach -i ens1f0")]
pub struct Detach {
    /// Only these interfaces; the counts and the other interfaces stay
    #[arg(short, long = "interface", value_name = "IFACE", num_args = 1.., value_delimiter = ',')]
    interfaces: Vec<String>,
    /// Also remove rocemark's tc filters of other pin directories, such as one that was deleted
    #[arg(long, conflicts_with = "interfaces")]
    force: bool,
    #[command(flatten)]
    pinned: Pinned,
}

impl Detach {
    pub fn run(self) -> Result<ExitCode> {
        let pins = self.pinned.pins();
        let removed = match self.interfaces[..] {
            [] => datapath::detach(&pins, self.force)?.then(|| "every interface".into()),
            _ => Some(datapath::detach_interfaces(&pins, &self.interfaces)?)
                .filter(|names| !names.is_empty())
                .map(|names| some_of(names, 8)),
        };
        let place = printable_path(pins.path());
        match removed {
            Some(interfaces) => log::info!("detached from {interfaces}"),
            None if self.interfaces.is_empty() => log::info!("nothing to detach in {place}"),
            None => log::info!(
                "nothing to detach from {} in {place}: `rocemark status` lists what is attached",
                some_of(&self.interfaces, 8)
            ),
        }
        Ok(ExitCode::SUCCESS)
    }
}
