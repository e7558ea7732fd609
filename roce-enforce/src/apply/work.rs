//! Makes the changes, one link at a time, without taking a whole bond down.

use std::time::Duration;

use anyhow::{Result, bail};
use roce_linux::host::interface::{Interface, Readiness};

use super::change::SettingStep;
use super::journal::Saved;
use super::{ChangeOutcome, HostAccess, Journal, Setting, SettingChange, SettingValue, Usage};

const POLL: Duration = Duration::from_millis(100);
/// A driver learns of the drop that it caused from an event, so carrier may still show at first.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Apply,
    Revert,
}

/// Settings compared with the values that they should have. Only [`Self::carry_out`] writes.
pub struct Work<'a> {
    machine: &'a dyn HostAccess,
    direction: Goal,
    steps: Vec<SettingStep>,
}

impl<'a> Work<'a> {
    /// Reads the present value of each setting of a [`super::plan()`].
    pub fn to_apply(machine: &'a dyn HostAccess, plan: Vec<(Setting, SettingValue)>) -> Self {
        let steps =
            plan.into_iter().map(|(setting, wanted)| SettingStep::new(setting, wanted, None));
        Self::compared(machine, Goal::Apply, steps.collect())
    }

    /// The saved values, last first.
    pub fn to_revert(machine: &'a dyn HostAccess, journal: &Journal) -> Self {
        let saved = journal.saved().iter().rev().cloned();
        let steps = saved.map(|saved| SettingStep::new(saved.setting, saved.value, saved.address));
        Self::compared(machine, Goal::Revert, steps.collect())
    }

    fn compared(machine: &'a dyn HostAccess, direction: Goal, mut steps: Vec<SettingStep>) -> Self {
        for step in &mut steps {
            step.compare(machine);
        }
        Self { machine, direction, steps }
    }

    /// Finds out what depends on each port that would change.
    pub fn note_usage(&mut self, usage: &mut Usage<'_>) {
        for step in self.steps.iter_mut().filter(|step| step.is_pending()) {
            step.change.in_use = usage.of(&step.setting);
        }
    }

    /// Leaves out the ports that [`Self::note_usage`] has found in use.
    pub fn skip_ports_in_use(&mut self) {
        for step in self.steps.iter_mut().filter(|step| step.change.in_use.is_some()) {
            step.change.outcome = ChangeOutcome::Skipped;
        }
    }

    /// One for each link that is in use and can go down.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for step in self.steps.iter().filter(|step| step.would_interrupt()) {
            if let (Some(link), Some(uses)) = (step.setting.netdev(), &step.change.in_use) {
                warnings.push(format!(
                    "changing {link} can take its link down, and the port has {uses}; --only-idle \
                     leaves it alone"
                ));
            }
        }
        warnings.dedup();
        warnings
    }

    /// What would be done, or after [`Self::carry_out`] what was, even if that failed.
    pub fn changes(&self) -> Vec<SettingChange> {
        let change = |step: &SettingStep| SettingChange {
            from: step.found.as_ref().map(SettingValue::to_string),
            ..step.change.clone()
        };
        self.steps.iter().map(change).collect()
    }

    /// Fails if old values cannot be kept, or if a bond's member does not come back in time.
    /// What cannot be restored stays in the journal for another try.
    pub fn carry_out(&mut self, journal: &mut Journal, carrier_timeout: Duration) -> Result<()> {
        let mut worker = Worker {
            machine: self.machine,
            direction: self.direction,
            journal,
            carrier_timeout,
            lost: Vec::new(),
        };
        let share_a_link = |one: &SettingStep, next: &SettingStep| {
            one.setting.netdev().is_some() && one.setting.netdev() == next.setting.netdev()
        };
        let done = self.steps.chunk_by_mut(share_a_link).try_for_each(|steps| worker.run(steps));
        if done.is_err() {
            refuse_pending(&mut self.steps, "not tried, as the old value cannot be kept");
            return done;
        }
        if self.direction == Goal::Revert
            && let Err(error) = worker.journal.flush()
        {
            log::warn!("{error:#}; it still lists values that have been restored");
        }
        if !worker.lost.is_empty() {
            bail!(
                "{} did not come back within {}, so no other member of its bond was changed: look \
                 at the link and the switch port, then run this again",
                worker.lost.join(", "),
                humantime::format_duration(carrier_timeout)
            );
        }
        Ok(())
    }
}

struct Worker<'a> {
    machine: &'a dyn HostAccess,
    direction: Goal,
    journal: &'a mut Journal,
    carrier_timeout: Duration,
    /// The members of bonds that did not come back.
    lost: Vec<String>,
}

impl Worker<'_> {
    /// `steps` are those of one link, or else a single one.
    fn run(&mut self, steps: &mut [SettingStep]) -> Result<()> {
        if steps.iter().any(|step| step.change.outcome == ChangeOutcome::Skipped) {
            return Ok(());
        }
        // Read the values again: they may have changed during a prompt or the work on an earlier
        // link.
        for step in steps.iter_mut() {
            step.compare(self.machine);
        }
        let Some(name) = self.member_to_interrupt(steps) else { return self.write(steps) };
        let member = Interface::new(self.machine.root(), &name);
        if member.is_up() {
            if let Some(missing) = self.missing_sibling(member) {
                refuse_pending(steps, &format!("not tried, as {missing} of its bond is not back"));
                return Ok(());
            }
            self.journal.expect_back(&name, member.readiness());
        }
        self.write(steps)?;
        self.wait_for(member);
        Ok(())
    }

    /// Any master counts as a bond: sysfs does not tell how a team or Open vSwitch uses a port.
    fn member_to_interrupt(&self, steps: &[SettingStep]) -> Option<String> {
        let name = steps.iter().find(|step| step.would_interrupt())?.setting.netdev()?;
        Interface::new(self.machine.root(), name).master()?;
        Some(name.into())
    }

    /// A member of the same bond that this run or an earlier one took down, and that still is.
    fn missing_sibling(&self, member: Interface<'_>) -> Option<String> {
        member.siblings().into_iter().find(|name| {
            let now = Interface::new(self.machine.root(), name).readiness();
            self.journal.awaited(name).is_some_and(|before| now < before)
        })
    }

    fn write(&mut self, steps: &mut [SettingStep]) -> Result<()> {
        // All of them first, so that a full disk cannot stop a link between pause and PFC.
        self.keep_old_values(steps)?;
        let pfc = self.pfc_to_keep(steps);
        for at in 0..steps.len() {
            // One setting of a link may have moved another.
            steps[at].compare(self.machine);
            if steps[at].is_pending() {
                self.keep_old_values(&steps[at..=at])?;
                steps[at].write(self.machine);
            }
            if self.direction == Goal::Apply {
                self.keep_lossless(&mut steps[..=at]);
            } else if matches!(
                steps[at].change.outcome,
                ChangeOutcome::Changed | ChangeOutcome::Unchanged
            ) {
                self.journal.forget(&steps[at].setting);
            }
        }
        if self.direction == Goal::Revert {
            self.restore_what_moved(steps, pfc);
        }
        Ok(())
    }

    /// The link's PFC as it is, if reverting is not meant to change it.
    fn pfc_to_keep(&self, steps: &[SettingStep]) -> Option<(Setting, SettingValue)> {
        let setting = Setting::Pfc { netdev: steps.first()?.setting.netdev()?.into() };
        if self.direction == Goal::Apply || steps.iter().any(|step| step.setting == setting) {
            return None;
        }
        let value = self.machine.get(&setting).ok()?;
        Some((setting, value))
    }

    /// With its last DSCP gone, ice resets PFC and ETS (Linux 6.12, ice_dcb_nl.c, `ice_dcbnl_delapp`).
    fn restore_what_moved(&self, steps: &[SettingStep], pfc: Option<(Setting, SettingValue)>) {
        let restored = steps.iter().filter(|step| step.change.outcome == ChangeOutcome::Changed);
        let values = restored.map(|step| (step.setting.clone(), step.wanted.clone()));
        for (setting, value) in values.chain(pfc) {
            if let Some(link) = setting.netdev()
                && self.machine.get(&setting).is_ok_and(|now| now != value)
                && let Err(error) = self.machine.set(&setting, &value)
            {
                log::warn!(
                    "the driver reset a setting of {link}, and refuses {value} for it: {error}"
                );
            }
        }
    }

    fn keep_old_values(&mut self, steps: &[SettingStep]) -> Result<()> {
        if self.direction == Goal::Revert || !steps.iter().any(SettingStep::is_pending) {
            return Ok(());
        }
        for step in steps.iter().filter(|step| step.is_pending()) {
            let Some(value) = step.found.clone() else { continue };
            let netdev = step.setting.netdev();
            self.journal.save(Saved {
                setting: step.setting.clone(),
                value,
                address: netdev
                    .and_then(|name| Interface::new(self.machine.root(), name).address()),
            });
        }
        self.journal.flush().map_err(|error| error.context("nothing more is changed"))
    }

    /// A link must not be left with neither pause nor PFC.
    fn keep_lossless(&self, done: &mut [SettingStep]) {
        let [.., pause, pfc] = done else { return };
        let has_neither = matches!(pause.setting, Setting::LinkPause { .. })
            && pause.change.outcome == ChangeOutcome::Changed
            && matches!(pfc.change.outcome, ChangeOutcome::Refused | ChangeOutcome::Lacking);
        if has_neither && let Some(old) = &pause.found {
            let reason = match self.machine.set(&pause.setting, old) {
                Ok(()) => "put back, as PFC was refused".into(),
                Err(error) => {
                    format!("it is off though PFC was refused, and cannot be put back: {error}")
                }
            };
            pause.end(ChangeOutcome::Refused, reason);
        }
    }

    fn wait_for(&mut self, member: Interface<'_>) {
        let Some(before) = self.journal.awaited(member.name) else { return };
        let timeout = humantime::format_duration(self.carrier_timeout);
        log::info!("waiting up to {timeout} for {} to come back", member.name);
        if self.comes_back(member, before) {
            self.journal.note_back(member.name);
        } else {
            self.lost.push(member.name.into());
        }
        if let Err(error) = self.journal.flush() {
            log::debug!("{error:#}");
        }
    }

    fn comes_back(&self, member: Interface<'_>, before: Readiness) -> bool {
        let mut waited = Duration::ZERO;
        let mut steady = Duration::ZERO;
        while steady < SETTLE {
            self.machine.sleep(POLL);
            waited += POLL;
            if member.readiness() >= before {
                steady += POLL;
            } else if waited >= self.carrier_timeout {
                return false;
            } else {
                steady = Duration::ZERO;
            }
        }
        true
    }
}

fn refuse_pending(steps: &mut [SettingStep], reason: &str) {
    for step in steps.iter_mut().filter(|step| step.is_pending()) {
        step.end(ChangeOutcome::Refused, reason);
    }
}
