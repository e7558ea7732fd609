use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event;
use roce_enforce::datapath::{
    AttachRequest, Attachment, DEFAULT_FLOWS, DEFAULT_IDLE_TIMEOUT, Inspection,
};
use roce_linux::signals::{Stop, runtime};
use roce_model::Turn;
use roce_model::host::PortFilter;
use roce_model::policy::Mode;

use super::arguments::{EPISODE_HOLD, Pinned, duration};
use super::{Common, flows};
use crate::output::top::{Screen, shows_unicode};
use crate::output::{Format, Look};
use crate::pipeline::Pipeline;
use crate::sources::bpf::Bpf;
use crate::sources::nic::{Nic, NicRole, NicScope, RecordSource, Sampler};
use crate::sources::sniffer::{self, Limits, Opened};

/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(200);

/// Watch this node full-screen: the verdict, each rail, and the jobs with their worst flows
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark top
  sudo rocemark top -i ens1f0
  sudo rocemark top --capture mlx5_0")]
pub struct Top {
    /// Observe these interfaces for as long as the screen is open
    #[arg(
        short,
        long = "interface",
        value_name = "IFACE",
        num_args = 1..,
        value_delimiter = ',',
        conflicts_with = "pin_dir"
    )]
    interfaces: Vec<String>,
    /// Show the packets of this RDMA device or interface through tcpdump; - reads a capture stream
    #[arg(long, value_name = "DEVICE", conflicts_with = "interfaces", allow_hyphen_values = true)]
    capture: Option<String>,
    /// Time between updates
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    interval: Duration,
    #[command(flatten)]
    pinned: Pinned,
}

impl Top {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        common.refuse_other_formats(
            Format::Table,
            "top draws a screen, and `rocemark run` writes records",
        )?;
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal: use `rocemark flows` or `rocemark run` in a pipe"
        );
        let mut own = None;
        if !self.interfaces.is_empty() {
            own = Some(Attachment::start(AttachRequest {
                patterns: self.interfaces.clone(),
                follows: false,
                root: common.root.clone(),
                ..AttachRequest::new(&[], common.load_policy()?, Mode::Observe)
            })?);
        }
        let mut pipeline = match (&own, &self.capture) {
            (Some(own), _) => flows::pipeline_of(
                common,
                own.view()?,
                Inspection::default(),
                NicRole::Beside,
                NicScope::on_screen,
            )?,
            (None, Some(name)) => self.captured(common, name)?,
            (None, None) => self.pinned_or_ports(common)?,
        };
        pipeline.follow_episodes(humantime::parse_duration(EPISODE_HOLD)?);
        full_screen(|terminal| self.show(common, terminal, &mut pipeline, own.as_mut()))?;
        Ok(ExitCode::SUCCESS)
    }

    /// The packets of `name`, and the RDMA port that is behind it.
    fn captured(&self, common: &Common, name: &str) -> Result<Pipeline> {
        let root = common.root()?;
        let capture = Opened::new(&root, name)?;
        let mut pipeline = Pipeline::new(common.policy()?);
        if !capture.is_standard_input() {
            let device = sniffer::rdma_port(&root, name).map_or(name, |(device, _)| device);
            let scope = NicScope {
                ports: PortFilter { only: vec![device.into()], exclude: Vec::new() },
                ..NicScope::with_queue_pairs(&pipeline.policy).on_screen()
            };
            let record = RecordSource::Pinned(self.pinned.pins());
            pipeline.sources.nic =
                Some(Nic::watch(Sampler::new(root, scope).with_record(record), NicRole::Beside)?);
        }
        let limits = Limits {
            max_flows: DEFAULT_FLOWS,
            idle_timeout: DEFAULT_IDLE_TIMEOUT,
            link_speed: None,
        };
        pipeline.sources.sniffer = Some(capture.read(&pipeline.policy, &limits).0);
        Ok(pipeline)
    }

    /// What is attached; with nothing attached, the RDMA ports if there are any.
    fn pinned_or_ports(&self, common: &Common) -> Result<Pipeline> {
        let pins = self.pinned.pins();
        if !pins.has_state().unwrap_or(false) {
            let policy = common.load_policy()?;
            let scope = NicScope::with_queue_pairs(&policy).on_screen();
            let sampler = Sampler::new(common.root()?, scope);
            if sampler.has_devices() {
                common.announce(&policy);
                let mut pipeline = Pipeline::new(policy);
                pipeline.sources.nic = Some(Nic::watch(sampler, NicRole::Beside)?);
                return Ok(pipeline);
            }
        }
        flows::open(common, pins, NicRole::Beside, NicScope::on_screen)
    }

    fn show(
        &self,
        common: &Common,
        terminal: &mut DefaultTerminal,
        pipeline: &mut Pipeline,
        mut own: Option<&mut Attachment>,
    ) -> Result<()> {
        let runtime = runtime()?;
        let mut stop = Stop::new(&runtime)?;
        let mut screen = Screen::new(pipeline);
        screen.is_ascii = !shows_unicode(|name| std::env::var(name).ok());
        let mut due = Instant::now();
        let mut is_stale = true;
        while stop.sleep(&runtime, Duration::ZERO) {
            if Instant::now() >= due {
                // Pinned flows are never freed here: the screen shows only some, and keeps none.
                let is_own = own.is_some() || self.capture.is_some();
                let turn = if is_own { Turn::Expire } else { Turn::Look };
                // A source that fails is among the findings.
                let _ = pipeline.poll(turn);
                if let Some(Bpf { view, inspection, .. }) = &mut pipeline.sources.bpf {
                    ensure!(
                        view.is_current(),
                        "`rocemark detach` has removed what was being shown"
                    );
                    *inspection = match &mut own {
                        Some(own) => own.inspect(view.settings()),
                        None => view.inspect(&common.root)?,
                    };
                }
                screen.update(pipeline);
                // The screen shows the episodes as they stand, not their starts and ends.
                pipeline.take_changed_episodes();
                pipeline.release_finished();
                due = Instant::now() + self.interval;
                is_stale = true;
            }
            if std::mem::take(&mut is_stale) {
                terminal.draw(|frame| screen.draw(frame, Look::of_stdout()))?;
            }
            if event::poll(POLL.min(due.saturating_duration_since(Instant::now())))? {
                if event::read()?.as_key_press_event().is_some_and(|key| !screen.press(key)) {
                    break;
                }
                is_stale = true;
            }
        }
        Ok(())
    }
}

fn full_screen(show: impl FnOnce(&mut DefaultTerminal) -> Result<()>) -> Result<()> {
    // This also installs a panic hook that restores the terminal.
    let outcome = show(&mut ratatui::try_init()?);
    ratatui::restore();
    outcome
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_gives_the_terminal_back() {
        if std::env::var_os("IN_TERMINAL").is_some() {
            super::full_screen(|_| panic!("on purpose")).unwrap();
        }
        let again = format!(
            "IN_TERMINAL=1 {} a_panic_gives; stty -a",
            std::env::current_exe().unwrap().display()
        );
        let shown = std::process::Command::new("script")
            .args(["-qec", &again, "/dev/null"])
            .output()
            .unwrap()
            .stdout;
        let shown = String::from_utf8_lossy(&shown);
        let has_left_the_screen = shown.contains("\x1b[?1049h") && shown.contains("\x1b[?1049l");
        assert!(
            has_left_the_screen && shown.contains("on purpose") && shown.contains(" icanon"),
            "{shown}"
        );
    }
}
