//! The life of `run`: one loop over timers, signals and sockets. Nothing in it blocks.

use std::future::pending;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use roce_model::text::printable;
use sd_notify::NotifyState;
use tokio::net::UdpSocket;
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tokio::time::{
    Instant, Interval, MissedTickBehavior, interval_at, sleep, sleep_until, timeout,
};

use super::Run;
use super::http::{Page, Question};
use super::outlet::Outlet;
use super::report::Report;
use crate::agent::{EpisodeProgram, Keeper, News};
use crate::cli::judged;
use crate::cli::signals::Stop;
use crate::monitor::Monitor;
use crate::output::{episode, metrics};

const TICK: Duration = Duration::from_secs(1);
/// An inspection older than this says nothing any more.
const INSPECTION_LIFE: Duration = Duration::from_secs(5);

pub struct Session<'a> {
    pub options: &'a Run,
    pub keeper: Keeper,
    pub episode_program: Option<EpisodeProgram>,
    pub inspected: Instant,
    pub kernel_log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    pub monitor: Monitor,
    pub report: Report,
    pub outlet: Outlet,
    pub stop: Stop,
    pub hangup: Signal,
    pub sflow: Option<UdpSocket>,
    pub questions: mpsc::UnboundedReceiver<Question>,
}

impl Session<'_> {
    pub async fn run(mut self) -> Result<ExitCode> {
        notify(NotifyState::Ready);
        let tick = sd_notify::watchdog_enabled()
            .map_or(TICK, |limit| (limit / 3).clamp(Duration::from_millis(10), TICK));
        let mut ticks = every(tick);
        let mut reports = every(self.options.interval);
        let end = self.options.duration.map(|duration| Instant::now() + duration);
        let mut datagram = vec![0; if self.sflow.is_some() { 1 << 16 } else { 0 }];
        let outcome = loop {
            tokio::select! {
                biased;
                () = self.stop.requested() => break Ok(()),
                () = or_never(end.map(sleep_until)) => break Ok(()),
                written = self.outlet.ended() => break written.map_err(Into::into),
                _ = ticks.tick() => self.tick(),
                _ = self.hangup.recv() => self.keeper.reload(),
                news = self.keeper.news.recv() => match news {
                    Some(News::Removed) => break Err(anyhow!("`rocemark detach` has removed the pinned state")),
                    Some(news) => self.take(news),
                    None => break Err(anyhow!("the thread that keeps the hooks has ended")),
                },
                _ = reports.tick() => log_failure(self.end_interval()),
                Some((page, reply)) = self.questions.recv() => {
                    // A client that has gone needs no answer.
                    if !reply.is_closed() {
                        let _ = reply.send(self.answer(page));
                    }
                }
                Ok(len) = or_never(self.sflow.as_ref().map(|socket| socket.recv(&mut datagram))) => {
                    if let Some((collector, _)) = &mut self.monitor.sflow {
                        collector.receive(&datagram[..len]);
                    }
                }
            };
        };
        let status = self.finish().await?;
        match outcome {
            Err(error) if !crate::cli::is_closed_pipe(&error) => Err(error),
            _ => Ok(status),
        }
    }

    /// While the reader is behind, nothing expires, so no count goes unreported.
    fn end_interval(&mut self) -> Result<()> {
        let can_report = !self.outlet.is_behind();
        self.monitor.update(can_report)?;
        self.announce_episodes()?;
        if can_report {
            self.outlet.send(self.report.interval(&self.monitor)?);
            self.monitor.forget_finished();
        }
        Ok(())
    }

    /// The log and the site's program hear of an episode at once, whatever the reader does.
    fn announce_episodes(&mut self) -> Result<()> {
        for episode in self.monitor.take_news() {
            episode::log(&episode);
            let line = self.report.episode(&episode)?;
            if let Some(program) = &mut self.episode_program {
                program.send(line);
            }
        }
        Ok(())
    }

    fn tick(&mut self) {
        notify(NotifyState::Watchdog);
        if let Some(view) = &self.monitor.view {
            view.state().renew_lease();
        }
        if let Some(kernel_log) = &mut self.kernel_log {
            kernel_log.flush();
        }
        if self.monitor.view.is_some() && self.inspected.elapsed() > INSPECTION_LIFE {
            self.monitor.inspection.expire("netlink, or another rocemark command, does not answer");
        }
    }

    fn take(&mut self, news: News) {
        match news {
            News::Inspected(inspection) => {
                self.monitor.inspection = inspection;
                self.inspected = Instant::now();
                log_failure(self.monitor.follow_settings());
            }
            News::Reloaded(policy) => self.monitor.set_policy(*policy),
            News::Stopped(outcome) => log_failure(outcome),
            News::Removed => {}
        }
    }

    fn answer(&self, page: Page) -> Result<String, String> {
        let inspection = &self.monitor.inspection;
        if matches!(page, Page::Metrics) {
            return Ok(metrics::render(&self.monitor, self.options.metrics_flows.into()));
        }
        if let Some(hook) = inspection.hooks.iter().find(|hook| hook.attached == Some(false)) {
            return Err(format!(
                "{} is detached from {}\n",
                hook.program,
                printable(&hook.interface)
            ));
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
        let limit = if self.options.pin_dir.is_some() { INSPECTION_LIFE } else { Duration::MAX };
        while let Ok(Some(news)) = timeout(limit, self.keeper.news.recv()).await {
            match news {
                News::Stopped(outcome) => return outcome,
                news => self.take(news),
            }
        }
        Ok(())
    }

    /// Detaches first: the last words may wait for a slow reader, and traffic must not.
    async fn finish(mut self) -> Result<ExitCode> {
        notify(NotifyState::Stopping);
        self.questions.close();
        self.stop_keeper().await?;
        if let Some(kernel_log) = &mut self.kernel_log {
            kernel_log.flush();
        }
        self.monitor.finish()?;
        self.announce_episodes()?;
        let totals = self.monitor.totals();
        let findings = self.monitor.findings(&totals);
        self.outlet.send(self.report.end(&self.monitor, &totals, &findings)?);
        drop(self.monitor);
        self.outlet.close();
        // A wrapper such as `timeout` or `sudo` can deliver one signal twice.
        let stopped_again = async {
            sleep(TICK).await;
            self.stop.requested().await;
        };
        let written = tokio::select! {
            biased;
            written = self.outlet.ended() => written,
            () = stopped_again => Err(io::Error::other(
                "stopped again before standard output had taken the last records",
            )),
        };
        match written {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(judged(self.options.strict, &findings)),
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
