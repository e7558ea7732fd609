//! Probed paths, grouped by their ends, and the router that the bad ones share.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::probe::Path;
use roce_model::{Entity, Finding, Kind, Span, Status};

use crate::scene::Scene;
use crate::thresholds::{LOST_LARGE_PROBES, MOST_CHANCE};

/// All that was sent from one port to another.
pub struct ProbedDirection<'a> {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub paths: Vec<&'a Path>,
}

/// Whether a fault shows on every probe of a path, or on some.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shows {
    Always,
    ByChance,
}

pub fn directions<'a>(scene: &Scene<'a>) -> Vec<ProbedDirection<'a>> {
    let mut grouped: BTreeMap<(IpAddr, IpAddr), Vec<&Path>> = BTreeMap::new();
    for &path in scene.window.probed.iter().filter(|path| path.failure.is_none()) {
        grouped.entry((path.src, path.dst)).or_default().push(path);
    }
    grouped.into_iter().map(|((src, dst), paths)| ProbedDirection { src, dst, paths }).collect()
}

impl<'a> ProbedDirection<'a> {
    pub fn those(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<&'a Path> {
        self.paths.iter().copied().filter(|path| is_wanted(path)).collect()
    }

    pub fn is_dead(&self) -> bool {
        self.paths.iter().all(|path| path.arrived() == 0)
    }

    /// The large probes that all vanish where small ones arrive.
    pub fn too_large(&self) -> Vec<&'a Path> {
        let smallest = self.paths.iter().map(|path| path.size).min();
        let passing = self.those(|path| Some(path.size) == smallest && path.arrived() > 0);
        let passing: BTreeSet<_> = passing.iter().map(|path| (path.path, path.dscp)).collect();
        let large = self
            .those(|path| Some(path.size) > smallest && passing.contains(&(path.path, path.dscp)));
        let (vanished, others): (Vec<&Path>, Vec<&Path>) =
            large.iter().partition(|path| path.arrived() == 0);
        let sum =
            |part: fn(&Path) -> u32| others.iter().map(|path| f64::from(part(path))).sum::<f64>();
        // Heavy loss takes all of a path's few probes now and then.
        let loss = sum(|path| path.lost) / sum(|path| path.sent).max(1.0);
        let is_no_chance = |path: &&Path| {
            path.sent >= LOST_LARGE_PROBES
                && loss.powf(path.sent.into()) * large.len() as f64 <= MOST_CHANCE
        };
        if vanished.iter().any(is_no_chance) { vanished } else { Vec::new() }
    }

    /// `what` happened on the `bad` paths, of which there must be some.
    pub fn finding(&self, kind: &'static Kind, what: &str, bad: &[&Path], shows: Shows) -> Finding {
        let numbers =
            |paths: &[&Path]| paths.iter().map(|path| path.path).collect::<BTreeSet<u16>>();
        // A path says nothing for its routers unless it carried probes like the bad ones.
        let kinds: BTreeSet<_> = bad.iter().map(|path| (path.dscp, path.size)).collect();
        let tested = numbers(
            &self.those(|path| path.arrived() > 0 && kinds.contains(&(path.dscp, path.size))),
        );
        let (bad, all) = (numbers(bad), numbers(&self.paths));
        let mut message = format!("{what} on {} of {} paths", bad.len(), all.len());
        let hop = self.shared_hop(&bad, &tested, shows);
        if let Some(hop) = hop {
            message += &format!("; those that were traced all cross {hop}");
        }
        let times = self.paths.iter().filter_map(|path| path.time);
        let span = times.map(|time| Span { start: time, end: time }).reduce(Span::join);
        let finding = Finding::about(kind, Status::Fail, Entity::path(self.src, self.dst), message);
        finding.involving(hop.map(Entity::node)).strength(bad.len() as u64).during(span)
    }

    /// Of the routers that all the bad paths cross, the first that the fewest sound ones do.
    fn shared_hop(
        &self,
        bad: &BTreeSet<u16>,
        tested: &BTreeSet<u16>,
        shows: Shows,
    ) -> Option<IpAddr> {
        let is_known = |path: &Path| bad.contains(&path.path) || tested.contains(&path.path);
        let traced = self.those(|path| !path.hops.is_empty() && is_known(path));
        let traced: BTreeMap<u16, &[Option<IpAddr>]> =
            traced.iter().map(|path| (path.path, &path.hops[..])).collect();
        let depth = traced.values().map(|hops| hops.len()).max()?;
        let least_answers =
            traced.keys().filter(|path| bad.contains(path)).count().div_ceil(2).max(2);
        let candidates = (0..depth).filter_map(|at| {
            let answers = traced
                .iter()
                .filter_map(|(path, hops)| Some((bad.contains(path), (*hops.get(at)?)?)));
            let (on_bad, on_good): (Vec<_>, Vec<_>) = answers.partition(|(is_bad, _)| *is_bad);
            let &(_, hop) = on_bad.first()?;
            let routers: BTreeSet<IpAddr> =
                on_good.iter().map(|(_, router)| *router).chain([hop]).collect();
            let sound_there = on_good.iter().filter(|(_, router)| *router == hop).count();
            let is_telling = match shows {
                Shows::Always => sound_there == 0,
                Shows::ByChance => {
                    let sound = SoundPaths { all: on_good.len(), there: sound_there };
                    chance_to_share(on_bad.len(), sound, routers.len()) <= MOST_CHANCE
                }
            };
            let is_shared =
                on_bad.len() >= least_answers && on_bad.iter().all(|(_, router)| *router == hop);
            (is_shared && routers.len() > 1 && is_telling).then_some((at, hop))
        });
        let candidates: Vec<(usize, IpAddr)> = candidates.collect();
        // A router that did not answer may still have been crossed.
        let is_comparable = |hops: &[Option<IpAddr>]| {
            candidates.iter().all(|(at, _)| hops.get(*at).is_some_and(Option::is_some))
        };
        let sound = traced.iter().filter(|(path, hops)| !bad.contains(path) && is_comparable(hops));
        let sound: Vec<_> = sound.map(|(_, hops)| hops).collect();
        let crossings = |(at, hop): &&(usize, IpAddr)| {
            sound.iter().filter(|hops| hops[*at] == Some(*hop)).count()
        };
        candidates.iter().min_by_key(crossings).map(|(_, hop)| *hop)
    }
}

/// The traced paths without a fault, and how many of them cross the router in question.
#[derive(Clone, Copy)]
struct SoundPaths {
    all: usize,
    there: usize,
}

/// The chance that `bad` paths, picked at random, all cross one of `routers`.
///
/// Many bad paths tell by their number. Few tell if the sound ones keep away from their router, as
/// when it drops everything and ECMP gave it few paths: that is Fisher's exact test.
fn chance_to_share(bad: usize, sound: SoundPaths, routers: usize) -> f64 {
    let by_number = (routers as f64).powi(-(bad as i32));
    let by_contrast: f64 =
        (1..=bad).map(|nth| (sound.there + nth) as f64 / (sound.all + nth) as f64).product();
    routers as f64 * by_number.min(by_contrast)
}
