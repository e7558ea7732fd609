//! The life of `run`: one loop over timers, signals and sockets. Nothing in it blocks.

use std::future::pending;
use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow};
use roce_enforce::datapath::rdma::ProbeState;
use roce_linux::clock::now;
use roce_linux::signals::Stop;
use roce_model::text::printable;
use roce_model::{Episode, Finding, Turn};
use sd_notify::NotifyState;
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{
    Instant, Interval, MissedTickBehavior, interval_at, sleep, sleep_until, timeout,
};

use super::http::{HttpPage, PageRequest};
use super::{Entries, Report, StdoutQueue};
use crate::agent::recorder::Recorder;
use crate::agent::{EpisodeProgram, Keeper, KeeperEvent};
use crate::output::{episode, is_closed_pipe, metrics};
use crate::pipeline::Pipeline;
use crate::sources::bpf::Bpf;
use crate::sources::sniffer::CaptureEnd;

const TICK: Duration = Duration::from_secs(1);
/// An inspection older than this says nothing any more.
const INSPECTION_LIFE: Duration = Duration::from_secs(5);

pub struct SessionOptions {
    pub interval: Duration,
    pub duration: Option<Duration>,
    pub series: metrics::SeriesLimits,
    /// Whether the hooks stay when the agent ends.
    pub is_pinned: bool,
}

pub struct Session {
    pub options: SessionOptions,
    pub keeper: Keeper,
    pub episode_program: Option<EpisodeProgram>,
    pub inspected: Instant,
    pub kernel_log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    pub pipeline: Pipeline,
    pub recorder: Option<Recorder>,
    pub entries: Entries,
    pub report: Report,
    pub stdout: StdoutQueue,
    pub stop: Stop,
    pub hangup: Signal,
    /// Where a capture on standard input is all that there is to watch.
    pub input_ended: Option<oneshot::Receiver<CaptureEnd>>,
    /// Why the last poll failed. It is logged once, and not at every interval.
    pub last_failure: Option<String>,
    pub requests: mpsc::UnboundedReceiver<PageRequest>,
}

impl Session {
    /// Returns the findings of the whole run.
    pub async fn run(mut self) -> Result<Vec<Finding>> {
        self.record(&[], Turn::Look);
        notify(NotifyState::Ready);
        let tick = sd_notify::watchdog_enabled()
            .map_or(TICK, |limit| (limit / 3).clamp(Duration::from_millis(10), TICK));
        let mut ticks = every(tick);
        let mut reports = every(self.options.interval);
        let end = self.options.duration.map(|duration| Instant::now() + duration);
        let outcome = loop {
            tokio::select! {
                biased;
                () = self.stop.requested() => break Ok(()),
                () = or_never(end.map(sleep_until)) => break Ok(()),
                written = self.stdout.ended() => break written.map_err(Into::into),
                ending = or_never(self.input_ended.as_mut()) => break match ending {
                    Ok(Err(why)) => Err(anyhow!("cannot read standard input: {why}")),
                    _ => Ok(()),
                },
                _ = ticks.tick() => self.tick(),
                _ = self.hangup.recv() => self.keeper.reload(),
                event = self.keeper.events.recv() => match event {
                    Some(KeeperEvent::Removed) => break Err(anyhow!("`rocemark detach` has removed the pinned state")),
                    Some(event) => self.take(event),
                    None => break Err(anyhow!("the thread that keeps the hooks has ended")),
                },
                _ = reports.tick() => log_failure(self.end_interval()),
                Some((page, reply)) = self.requests.recv() => {
                    // A client that has gone needs no answer.
                    if !reply.is_closed() {
                        let _ = reply.send(self.answer(page));
                    }
                }
            };
        };
        let findings = self.finish().await?;
        match outcome {
            Err(error) if !is_closed_pipe(&error) => Err(error),
            _ => Ok(findings),
        }
    }

    /// While the reader is behind, nothing expires, so no count goes unreported.
    fn end_interval(&mut self) -> Result<()> {
        let can_report = !self.stdout.is_behind();
        self.poll(if can_report { Turn::Expire } else { Turn::Look })?;
        if can_report {
            self.stdout.send(self.report.interval(&self.pipeline)?);
            self.pipeline.release_finished();
        }
        Ok(())
    }

    /// A source that fails is a gap in the findings, and never ends the agent.
    fn poll(&mut self, turn: Turn) -> Result<()> {
        let failure = self.pipeline.poll(turn).err().map(|error| format!("{error:#}"));
        if let Some(why) = &failure
            && failure != self.last_failure
        {
            log::warn!("{why}");
        }
        self.last_failure = failure;
        let changed_episodes = self.pipeline.take_changed_episodes();
        self.record(&changed_episodes, turn);
        self.announce_episodes(&changed_episodes)
    }

    fn record(&mut self, changed_episodes: &[Episode], turn: Turn) {
        if let Some(recorder) = &self.recorder
            && let Some(entry) = self.entries.next(&self.pipeline, changed_episodes, turn)
        {
            recorder.record(entry);
        }
    }

    /// The log and the site's program hear of an episode at once, whatever the reader does.
    fn announce_episodes(&mut self, changed_episodes: &[Episode]) -> Result<()> {
        for episode in changed_episodes {
            episode::log(episode);
            let line = self.report.episode(episode)?;
            if let Some(program) = &self.episode_program {
                program.send(episode, line);
            }
        }
        Ok(())
    }

    /// No later agent will tell the site's program to undo what it did at their starts.
    fn cut_episodes(&self) -> Result<()> {
        let Some(program) = &self.episode_program else { return Ok(()) };
        for open in self.pipeline.episodes().into_iter().flat_map(|episodes| episodes.open()) {
            let episode = Episode { end: Some(now().unwrap_or(open.start)), ..open.clone() };
            program.send(&episode, self.report.cut_episode(&episode)?);
        }
        Ok(())
    }

    fn tick(&mut self) {
        notify(NotifyState::Watchdog);
        if let Some(kernel_log) = &mut self.kernel_log {
            kernel_log.flush();
        }
        let Some(bpf) = &mut self.pipeline.sources.bpf else { return };
        bpf.view.renew_lease();
        if self.inspected.elapsed() > INSPECTION_LIFE {
            bpf.inspection.expire("netlink, or another rocemark command, does not answer");
        }
    }

    fn take(&mut self, event: KeeperEvent) {
        match event {
            KeeperEvent::Inspected(inspection) => {
                if let Some(bpf) = &mut self.pipeline.sources.bpf {
                    bpf.inspection = *inspection;
                }
                self.inspected = Instant::now();
                log_failure(self.pipeline.follow_policy());
            }
            KeeperEvent::Reloaded(policy) => self.pipeline.set_policy(*policy),
            KeeperEvent::Stopped(outcome) => log_failure(outcome),
            KeeperEvent::Removed => {}
        }
    }

    fn answer(&self, page: HttpPage) -> Result<String, String> {
        if matches!(page, HttpPage::Metrics) {
            let history = self.recorder.as_ref().map(|recorder| &*recorder.health);
            return Ok(metrics::render(&self.pipeline, history, self.options.series));
        }
        let Some(Bpf { inspection, .. }) = &self.pipeline.sources.bpf else {
            return Ok("ok\n".into());
        };
        if let Some(hook) = inspection.hooks.iter().find(|hook| hook.attached == Some(false)) {
            return Err(format!(
                "{} is detached from {}\n",
                hook.program,
                printable(&hook.interface)
            ));
        }
        if inspection.rdma.as_ref().is_some_and(|rdma| rdma.state == ProbeState::Detached) {
            return Err("the verbs kprobe is detached\n".into());
        }
        // A restart would not help here, so it is no failure.
        Ok(match &inspection.obstacle {
            Some(obstacle) => format!("unknown: {}\n", printable(obstacle)),
            None => "ok\n".into(),
        })
    }

    /// Waits for the keeper to detach. Pinned hooks stay, so a keeper that is stuck is left behind.
    async fn stop_keeper(&mut self) -> Result<()> {
        self.keeper.stop();
        let limit = if self.options.is_pinned { INSPECTION_LIFE } else { Duration::MAX };
        while let Ok(Some(event)) = timeout(limit, self.keeper.events.recv()).await {
            match event {
                KeeperEvent::Stopped(outcome) => return outcome,
                event => self.take(event),
            }
        }
        Ok(())
    }

    /// Detaches first: the last records may wait for a slow reader, and traffic must not.
    async fn finish(mut self) -> Result<Vec<Finding>> {
        notify(NotifyState::Stopping);
        self.requests.close();
        self.stop_keeper().await?;
        if let Some(kernel_log) = &mut self.kernel_log {
            kernel_log.flush();
        }
        self.poll(Turn::Last)?;
        self.cut_episodes()?;
        if let Some(recorder) = self.recorder.take() {
            recorder.finish();
        }
        let verdict = self.pipeline.verdict();
        self.stdout.send(self.report.end(&self.pipeline, &verdict)?);
        drop(self.pipeline);
        self.stdout.close();
        // A wrapper such as `timeout` or `sudo` can deliver one signal twice.
        let stopped_again = async {
            sleep(TICK).await;
            self.stop.requested().await;
        };
        let written = tokio::select! {
            biased;
            written = self.stdout.ended() => written,
            () = stopped_again => Err(io::Error::other(
                "stopped again before standard output had taken the last records",
            )),
        };
        match written {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(verdict.findings),
        }
    }
}

fn log_failure(outcome: Result<()>) {
    if let Err(error) = outcome {
        log::warn!("{error:#}");
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// Outside systemd this does nothing.
fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::debug!("cannot notify systemd: {error}");
    }
}
