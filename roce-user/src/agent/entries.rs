//! Makes the history's entries from the pipeline's intervals.

use std::collections::BTreeMap;
use std::time::Duration;

use roce_formats::history::settings::POLICY;
use roce_formats::history::windows::SHORTEST;
use roce_formats::history::{IntervalCounts, IntervalEntry};
use roce_model::{Entity, Episode, Meter, Moment, Turn};

use crate::pipeline::Pipeline;

#[derive(Default)]
pub struct Entries {
    /// How many readings each port had at the last interval.
    ports: BTreeMap<Entity, u64>,
    /// The counts of intervals that are too short for an entry of their own.
    counts: BTreeMap<Entity, IntervalCounts>,
    ended: Vec<Episode>,
    last_entry: Option<Duration>,
}

impl Entries {
    /// Takes the interval that `pipeline` has just ended, and the episodes that it brought.
    pub fn next(
        &mut self,
        pipeline: &Pipeline,
        changed_episodes: &[Episode],
        turn: Turn,
    ) -> Option<IntervalEntry> {
        let end: Moment = pipeline.ledger.closed()?;
        self.note_ports(&pipeline.ledger.ports);
        let seconds = pipeline.ledger.interval_length().unwrap_or_default().as_secs_f64();
        for flow in pipeline.most_troubled() {
            self.add(IntervalCounts::of_flow(flow, seconds));
        }
        self.ended.extend(changed_episodes.iter().filter(|episode| episode.end.is_some()).cloned());
        let is_too_soon =
            self.last_entry.is_some_and(|last| (end.monotonic - last).as_secs_f64() < SHORTEST);
        if is_too_soon && turn != Turn::Last {
            return None;
        }
        let length = self.last_entry.replace(end.monotonic).map(|last| end.monotonic - last);
        let mut episodes = std::mem::take(&mut self.ended);
        episodes
            .extend(pipeline.episodes().into_iter().flat_map(|episodes| episodes.open()).cloned());
        Some(IntervalEntry {
            end,
            length: length.unwrap_or_default(),
            counts: std::mem::take(&mut self.counts).into_values().collect(),
            host: pipeline.ledger.host.clone(),
            queue_pairs: pipeline.ledger.queue_pairs.clone(),
            own_settings: own_settings(pipeline),
            episodes,
        })
    }

    fn note_ports(&mut self, meters: &[Meter]) {
        let before = std::mem::take(&mut self.ports);
        for meter in meters {
            let entity = meter.entity();
            let is_new_step = before.get(&entity) != Some(&meter.readings);
            if is_new_step && !meter.step_time.is_zero() {
                self.add(IntervalCounts {
                    entity: entity.clone(),
                    seconds: meter.step_time.as_secs_f64(),
                    values: meter.step.clone(),
                    port: Some((meter.source, meter.port.clone())),
                });
            }
            self.ports.insert(entity, meter.readings);
        }
    }

    fn add(&mut self, counted: IntervalCounts) {
        match self.counts.get_mut(&counted.entity) {
            Some(earlier) => {
                earlier.values.add(&counted.values);
                earlier.seconds += counted.seconds;
            }
            None => drop(self.counts.insert(counted.entity.clone(), counted)),
        }
    }
}

fn own_settings(pipeline: &Pipeline) -> Vec<(&'static str, String)> {
    let mut settings = vec![(POLICY, pipeline.policy.text.clone())];
    if let Some(bpf) = pipeline.sources.bpf.as_ref() {
        settings.push(("mode", bpf.mode().name().into()));
        settings.push(("interfaces", bpf.inspection.interfaces().join(" ")));
    }
    settings
}
