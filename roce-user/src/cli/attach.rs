use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use roce_enforce::datapath::{AttachRequest, Attachment, DatapathSettings, trial};
use roce_enforce::{counter_sets, datapath};
use roce_linux::Root;
use roce_linux::host::{Configfs, read_settings_with_pods};
use roce_linux::pods::Locations;
use roce_model::host::Port;
use roce_model::policy::{Mode, Policy};
use roce_model::text::{printable, printable_path, some_of};

use super::arguments::{Attaching, Excluding, Pinned, Rdma, duration};
use super::{Common, revert_timer};

/// Attach and exit; marking and counting go on with no process. A second attach updates in place
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").conflicts_with_all(["interfaces", "rdma", "mode", "revert_after", "exclude"]))]
#[command(
    after_help = "With neither -i nor --rdma it takes --rdma, if this node has a RoCE port. Without --policy it keeps
the pinned policy, and without --mode too, the pinned mode.

Examples:
  sudo rocemark attach                  record each queue pair's class
  sudo rocemark attach --mode fill      give one to those that have none
  sudo rocemark attach --mode rewrite   and correct the others
  sudo rocemark attach -i 'ens*' --mode rewrite
  sudo rocemark attach --policy new.toml                          swap it
  sudo rocemark attach -i 'ens*' --mode drop --revert-after 60s   try it out
  sudo rocemark attach --confirm                                  and keep it"
)]
pub struct Attach {
    #[command(flatten)]
    attaching: Attaching,
    /// Undo this change after so long unless it is confirmed, also if your connection has died
    #[arg(long, value_name = "TIME", value_parser = duration)]
    revert_after: Option<Duration>,
    /// Keep the change that was made with --revert-after
    #[arg(long, group = "verdict")]
    confirm: bool,
    /// Undo it now
    #[arg(long, group = "verdict")]
    revert: bool,
    /// Be the process that undoes it in time
    #[arg(long, group = "verdict", hide = true)]
    revert_when_due: bool,
    #[command(flatten)]
    excluding: Excluding,
    #[command(flatten)]
    pinned: Pinned,
}

impl Attach {
    pub fn run(mut self, common: &Common) -> Result<ExitCode> {
        let pins = self.pinned.pins_for(common);
        if self.revert_when_due {
            revert_timer::wait_and_revert(&pins, &common.root)?;
            return Ok(ExitCode::SUCCESS);
        }
        ensure!(
            common.policy.is_none() || !(self.confirm || self.revert),
            "--confirm and --revert act on the change that was tried out: leave out --policy"
        );
        if self.confirm {
            trial::confirm(&pins, &common.root)?;
            log::info!("the change is confirmed");
        } else if self.revert {
            let is_undone = trial::revert(&pins, &common.root, Duration::MAX)?;
            log::info!("{}", if is_undone { "the change is undone" } else { "nothing to undo" });
        } else {
            self.attach(common)?;
        }
        super::status::show(common, pins, false)
    }

    fn attach(&mut self, common: &Common) -> Result<()> {
        let pins = self.pinned.pins();
        // The site's file is not read where it would not be used, so it cannot get in the way.
        let keeps_pinned = common.policy.is_none() && pins.has_state().unwrap_or(false);
        let policy = if keeps_pinned { Default::default() } else { common.policy()? };
        if self.attaching.interfaces.is_empty() && self.attaching.rdma.is_none() {
            self.attaching.rdma = self.choose(common, &policy)?;
        }
        ensure!(
            self.attaching.rdma.is_some() || !self.excluding.is_given(),
            "--exclude concerns RDMA devices: give --rdma"
        );
        let request = AttachRequest {
            pins: Some(pins.clone()),
            follows: false,
            revert_after: self.revert_after,
            ..self.attaching.request(common, &policy, &self.excluding)?
        };
        self.attaching.guard(&request)?;
        // It starts first, so that it is there even if the change ends this process.
        let timer =
            self.revert_after.map(|_| revert_timer::start(&pins, &common.root)).transpose()?;
        Attachment::start(request)?;
        drop(timer);
        Ok(())
    }

    /// What to attach where the command names nothing. `None` only updates what is pinned.
    fn choose(&self, common: &Common, policy: &Policy) -> Result<Option<Rdma>> {
        let pinned = self.pinned.pins().settings().ok().flatten();
        let locations = Locations::find(&common.root()?);
        let host = read_settings_with_pods(&locations, &policy.host.exclude, Configfs::AsFound);
        let ports: Vec<String> = host.roce_ports().map(Port::name).collect();
        if ports.is_empty() {
            ensure!(
                pinned.is_some(),
                "this node has no RoCE port, so there is nothing for --rdma. For TCP, name an \
                 interface with --interface"
            );
            log::info!("this node has no RoCE port, so what is attached is only updated");
            return Ok(None);
        }
        // Writing to jobs starts only if this command asks for it with --mode. A mode that was
        // pinned for the interfaces is no such request.
        let holds_back =
            |pinned: &DatapathSettings| pinned.rdma.as_ref().is_none_or(|rdma| rdma.only_observes);
        let asks_to_write = self.attaching.mode.is_some_and(|mode| mode != Mode::Observe);
        let only_observes = !asks_to_write && pinned.as_ref().is_some_and(holds_back);
        let (rdma, option) = if only_observes {
            (Rdma::Observe, "--rdma=observe")
        } else {
            (Rdma::Enforce, "--rdma")
        };
        log::info!(
            "taking {option}, as this node has RoCE on {}. TCP needs --interface",
            some_of(ports.iter().map(|name| printable(name)), 4)
        );
        Ok(Some(rdma))
    }
}

/// Remove what `attach` put in place, and nothing else
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark detach
  sudo rocemark detach -i ens1f0
  sudo rocemark detach --rdma")]
pub struct Detach {
    /// Only these interfaces; the counts and the other interfaces stay
    #[arg(short, long = "interface", value_name = "IFACE", num_args = 1.., value_delimiter = ',')]
    interfaces: Vec<String>,
    /// Only the verbs kprobe; queue pairs keep the class that they have
    #[arg(long)]
    rdma: bool,
    /// Also remove rocemark's tc filters of other pin directories, such as one that was deleted
    #[arg(long, conflicts_with_all = ["interfaces", "rdma"])]
    force: bool,
    #[command(flatten)]
    pinned: Pinned,
}

impl Detach {
    pub fn run(self) -> Result<ExitCode> {
        let pins = self.pinned.pins();
        let place = printable_path(pins.path());
        if self.rdma {
            if datapath::detach_rdma(&pins)? {
                log::info!("detached from ib_uverbs");
            } else {
                log::info!("no verbs kprobe to detach in {place}");
            }
            if self.interfaces.is_empty() {
                return Ok(ExitCode::SUCCESS);
            }
        }
        if self.interfaces.is_empty()
            && let Some(mut rdma) = Locations::find(&Root::new("/".as_ref())?).rdma()
        {
            counter_sets::undo_abandoned(counter_sets::JOURNALS.as_ref(), &mut rdma);
        }
        let removed = match self.interfaces[..] {
            [] => datapath::detach(&pins, self.force)?.then(|| "everything".into()),
            _ => Some(datapath::detach_interfaces(&pins, &self.interfaces)?)
                .filter(|names| !names.is_empty())
                .map(|names| some_of(names, 8)),
        };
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
