//! Gathers whatever `why` is given into one timeline, and has it explained.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, bail, ensure};
use roce_audit::host::{not_rails, slowing_settings};
use roce_audit::pasted::suspects;
use roce_audit::switch::{self, Switch};
use roce_diagnose::explain::{Answer, JobScope, Question, explain};
use roce_formats::bundle::Manifest;
use roce_formats::capture::TimelineCaptures;
use roce_formats::inputs::{self, Depth, Input, Location, NoInput, TextKind, no_input};
use roce_formats::pastes::Pastes;
use roce_formats::sonic::{self, Switches};
use roce_formats::{archive, collectives, history, input, logs, probes, snapshots, tables};
use roce_linux::memory;
use roce_model::host::pasted::Pasted;
use roce_model::host::{Life, PortFilter, QueuePair, Snapshot};
use roce_model::policy::Policy;
use roce_model::text::{printable_path, some_of};
use roce_model::timeline::{Builder, MachineHandle, Role, Timeline};
use roce_model::{Gap, Span};

const MAX_FILES: usize = 1 << 17;
/// An archive of bundles is as deep as it gets.
const MAX_DEPTH: u8 = 2;
/// A file whose name has one of these extensions is meant as an input, wherever it lies.
const OF_INPUTS: [&str; 8] = ["csv", "tsv", "pcap", "pcapng", "cap", "db", "tar", "tgz"];

pub struct Evidence<'a> {
    pub builder: Builder,
    /// The advice if memory runs out.
    pub for_more_memory: &'static str,
    policy: &'a Policy,
    ports: PortFilter,
    within: Option<Span>,
    captures: TimelineCaptures,
    /// They are read at the end, side by side.
    capture_files: Vec<PathBuf>,
    switches: Switches,
    pastes: Pastes,
    /// By their folders. A manifest is of the machine whose snapshots lie beside it.
    manifests: Vec<(String, Manifest)>,
    machines: HashMap<(String, Option<String>), MachineHandle>,
    seen: HashSet<PathBuf>,
    /// The names of the inputs that could not be used.
    refused: Vec<String>,
    unknown: BTreeSet<String>,
    files: usize,
    used: usize,
}

impl<'a> Evidence<'a> {
    /// What happened outside `within` is left out.
    pub fn new(policy: &'a Policy, within: Option<Span>) -> Self {
        Self {
            builder: Builder::default(),
            for_more_memory: "raise the limit on memory, or give a shorter time or fewer nodes",
            policy,
            ports: PortFilter::of(policy),
            within,
            captures: TimelineCaptures::new(policy, within, memory::room()),
            capture_files: Vec::new(),
            switches: Switches::default(),
            pastes: Pastes::new(policy.roce.priority),
            manifests: Vec::new(),
            machines: HashMap::new(),
            seen: HashSet::new(),
            refused: Vec::new(),
            unknown: BTreeSet::new(),
            files: 0,
            used: 0,
        }
    }

    /// Adds a file, or all that is under a folder. One that cannot be used is named and left out.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        if !path.is_dir() {
            return self.add_file(path, Self::refuse);
        }
        let before = self.inputs();
        for file in inputs::files_under(path, Depth::Deep) {
            match file {
                Ok(file) if is_of_interest(&file) => self.add_file(&file, Self::leave_out)?,
                Ok(_) => {}
                Err(error) => {
                    self.refuse(&printable_path(error.path().unwrap_or(path)), &error.into());
                }
            }
        }
        if self.inputs() == before {
            self.refuse(&printable_path(path), &anyhow!("it is a folder with no input in it"));
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, if_unusable: fn(&mut Self, &str, &Error)) -> Result<()> {
        let own = path.canonicalize().unwrap_or(path.into());
        // Read again, each packet of a capture would look resent.
        if self.seen.contains(&own) {
            self.used += 1;
            return Ok(());
        }
        if is_beside_its_history(path) {
            return Ok(());
        }
        let name = printable_path(path);
        self.count_file()?;
        let outcome = input::open_or_ask(path)
            .and_then(|mut file| self.add(&name, &mut file, Location::File(path)));
        if !outcome.as_ref().is_err_and(Error::is::<NoInput>) {
            self.seen.insert(own);
        }
        outcome.unwrap_or_else(|error| if_unusable(self, &name, &error));
        Ok(())
    }

    /// How many there have been, usable or not.
    fn inputs(&self) -> usize {
        self.used + self.refused.len()
    }

    fn count_file(&mut self) -> Result<()> {
        self.files += 1;
        ensure!(
            self.files <= MAX_FILES,
            "there are more than the limit of {MAX_FILES} files: name fewer"
        );
        Ok(())
    }

    fn refuse(&mut self, name: &str, error: &Error) {
        log::warn!("{name} is left out: {error:#}");
        self.refused.push(name.into());
    }

    /// For a file that was found in a folder or an archive.
    fn leave_out(&mut self, name: &str, error: &Error) {
        match error.downcast_ref::<NoInput>() {
            Some(NoInput { why, .. }) if is_named_as_input(name) => {
                self.refuse(name, &no_input(why));
            }
            Some(NoInput { why, .. }) => {
                log::info!("{name} is passed over: {why}");
                self.unknown.insert(name.into());
            }
            None => self.refuse(name, error),
        }
    }

    /// Adds an input that is no file. If `read` fails, the others are still judged.
    pub fn add_named(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Result<()>) {
        match read(self) {
            Ok(()) => self.used += 1,
            Err(error) => self.refuse(name, &error),
        }
    }

    pub fn add(&mut self, name: &str, file: &mut dyn Read, location: Location<'_>) -> Result<()> {
        memory::if_exhausted(self.out_of_memory(&format!("reading {name}")));
        self.builder.begin_input(name);
        match inputs::recognise(name, file, location, inputs::MAX_BYTES)? {
            Input::Archive(archive) => return self.add_archive(name, archive, location.depth()),
            Input::Capture(capture) => match location {
                Location::File(path) if input::is_regular(path) => {
                    self.capture_files.push(path.into());
                }
                _ => self.captures.read(name, capture, &mut self.builder)?,
            },
            Input::History(file) => self.add_history(&file.path, self.within)?,
            Input::Text(kind, text) => self.add_text(name, kind, &text)?,
            Input::LongLog(start, rest) => {
                self.pastes.read_in_log(name, &start);
                let is_log =
                    logs::read(name, iter::once(Ok(start)).chain(rest), &mut self.builder)?;
                ensure!(
                    is_log,
                    no_input("it is a long text with no line of a job's or a kernel's log")
                );
            }
        }
        self.used += 1;
        Ok(())
    }

    fn out_of_memory(&self, doing: &str) -> String {
        format!("out of memory while {doing}: {}", self.for_more_memory)
    }

    fn add_archive(&mut self, name: &str, content: impl Read, depth: u8) -> Result<()> {
        ensure!(depth < MAX_DEPTH, "it is an archive more than {MAX_DEPTH} deep: unpack it");
        let before = self.inputs();
        archive::each_file(content, |path, member| {
            self.count_file()?;
            if is_of_interest(path) {
                let name = format!("{name}/{}", printable_path(path));
                member
                    .and_then(|member| self.add(&name, member, Location::Packed(depth + 1)))
                    .unwrap_or_else(|error| self.leave_out(&name, &error));
            }
            Ok(())
        })?;
        ensure!(self.inputs() > before, no_input("it is an archive with no input in it"));
        Ok(())
    }

    fn add_text(&mut self, name: &str, kind: TextKind, text: &str) -> Result<()> {
        let (builder, priority) = (&mut self.builder, self.policy.roce.priority);
        let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
        match kind {
            TextKind::Snapshots => snapshots::each_in(name, text).try_for_each(|snapshot| {
                let snapshot = snapshot?;
                let place = (folder.into(), snapshot.host.clone());
                self.machines.insert(place, snapshots::add(snapshot, &self.ports, builder)?);
                Ok(())
            }),
            TextKind::BundleManifest => {
                Manifest::parse(text).map(|it| self.manifests.push((folder.into(), it)))
            }
            TextKind::Probes => probes::read(text, builder),
            TextKind::Collectives => collectives::read(name, text, builder),
            TextKind::SonicDatabase => {
                let qos = Switch::parse(text).map(|switch| switch.roce_queues(self.policy));
                self.switches.read(name, text, priority, qos.unwrap_or_default())
            }
            TextKind::Log => {
                self.pastes.read_in_log(name, text);
                logs::read(name, [Ok(text)], builder).map(drop)
            }
            TextKind::Table => tables::read(name, text, priority, builder),
            TextKind::Paste => {
                self.pastes.read(name, text)?;
                // A switch's configuration may stand beside its tables.
                if switch::host_name(text).is_some() && Switch::parse(text).is_ok() {
                    self.add_configuration(name, text)?;
                }
                Ok(())
            }
            TextKind::Page => Err(no_input("it is a web page")),
            TextKind::Other => self.add_configuration(name, text),
        }
    }

    /// Without a host name in it, the switch is called as the file is.
    fn add_configuration(&mut self, name: &str, text: &str) -> Result<()> {
        ensure!(!text.trim().is_empty(), no_input("it is empty"));
        let Some(Ok(switch)) = (text.len() <= switch::MAX_BYTES).then(|| Switch::parse(text))
        else {
            let why = "it is no capture, history, bundle, snapshot, SONiC database, switch configuration, job log, command's output, result of probes, or table with the columns node and port";
            // A file of one word may be the token.
            let has_words = text.trim().contains(char::is_whitespace);
            let start = has_words.then(|| text[..text.floor_char_boundary(40)].into());
            return Err(Error::msg(NoInput { why: why.into(), start }));
        };
        let stem = name.rsplit('/').next().and_then(|file| file.split('.').next());
        let node = switch::host_name(text).or(stem).unwrap_or(name);
        for (port, settings) in switch.roce_queues(self.policy) {
            let port = self.builder.port(node, &port)?;
            self.builder.role(port, Role::Switch);
            self.builder.settings(port).fill(settings);
        }
        Ok(())
    }

    pub fn add_history(&mut self, path: &Path, within: Option<Span>) -> Result<()> {
        let kinds: Vec<_> = roce_diagnose::symptom_kinds().collect();
        history::add_to_timeline(path, within, &self.ports, &kinds, &mut self.builder)
    }

    /// Adds a snapshot of this node, and the queue pairs that it has.
    pub fn add_own(&mut self, snapshot: Snapshot, queue_pairs: Vec<QueuePair>) -> Result<()> {
        self.builder.begin_input("this node");
        let machine = snapshots::add(snapshot, &self.ports, &mut self.builder)?;
        self.builder.record_of(machine).queue_pairs.extend(queue_pairs);
        Ok(())
    }

    fn add_manifests(&mut self) -> Result<()> {
        let mut lacks: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (folder, manifest) in std::mem::take(&mut self.manifests) {
            let machine = match self.machines.get(&(folder, manifest.host.clone())) {
                Some(machine) => *machine,
                None => self.builder.machine(manifest.host.as_deref(), iter::empty())?,
            };
            let queue_pairs = manifest.queue_pairs(&self.ports, self.within);
            self.builder.record_of(machine).queue_pairs.extend(queue_pairs);
            for what in manifest.lacks {
                lacks.entry(what).or_default().push(self.builder.name_of(machine).into());
            }
        }
        self.builder.gaps.extend(lacks.into_iter().map(|(what, mut nodes)| {
            nodes.sort();
            Gap::NotInBundles { nodes, what }
        }));
        Ok(())
    }

    /// From when the first queue pair of `job` was listed to when the last was. `None` if no history
    /// tells.
    fn time_of(&self, job: &str) -> Result<Option<Span>> {
        let all = self.builder.queue_pairs();
        let own = all.clone().filter(|qp| qp.owner.is_of_job(job));
        if own.clone().next().is_none() {
            let jobs = BTreeSet::from_iter(
                all.filter_map(|qp| qp.owner.job.as_ref().or(qp.owner.pod_name.as_ref())),
            );
            ensure!(
                !jobs.is_empty(),
                "no input says which job had which ports: give histories or bundles of the job's nodes, or leave --job out"
            );
            bail!(
                "no queue pair of job {job} is in view: give one of {}, or the histories of its nodes and time",
                some_of(jobs, 8)
            );
        }
        let lives = own.filter_map(|qp| qp.life);
        let span =
            |life: Life| if life.is_gone { life.span } else { Span { end: f64::MAX, ..life.span } };
        Ok(lives.map(span).reduce(Span::join))
    }

    /// Keeps to `job`, if there is one, and compares with `baseline`.
    pub fn explain(
        self,
        job: Option<&str>,
        baseline: Option<&Timeline>,
    ) -> Result<(Timeline, Answer)> {
        let policy = self.policy;
        let (timeline, pasted) = self.join(job)?;
        let job = job.map(|job| JobScope::of(&timeline, job));
        let of_settings = slowing_settings(&timeline, policy);
        let suspects = suspects(&timeline, &pasted, policy);
        let not_rails = not_rails(&timeline, policy);
        let question =
            Question { baseline, job, of_settings, not_rails, pasted, suspects, open_from: None };
        let answer = explain(&timeline, policy, question);
        Ok((timeline, answer))
    }

    pub fn finish(self, job: Option<&str>) -> Result<Timeline> {
        Ok(self.join(job)?.0)
    }

    fn join(mut self, job: Option<&str>) -> Result<(Timeline, Pasted)> {
        memory::if_exhausted(self.out_of_memory("reading the captures"));
        for (name, error) in self.captures.read_files(&self.capture_files, &mut self.builder) {
            self.used -= 1;
            self.refuse(&name, &error);
        }
        memory::if_exhausted(self.out_of_memory("judging the inputs"));
        for (name, error) in std::mem::take(&mut self.switches).finish(&mut self.builder) {
            self.refuse(&name, &error);
        }
        self.add_manifests()?;
        if let Some(Span { start, end }) = job.map(|job| self.time_of(job)).transpose()?.flatten() {
            let asked = self.within.unwrap_or(Span { start, end });
            self.within = Some(Span { start: start.max(asked.start), end: end.min(asked.end) });
        }
        let Self { mut builder, policy, captures, pastes, ports, refused, unknown, .. } = self;
        let pasted = pastes.finish(&ports, &mut builder)?;
        captures.finish(policy.roce.priority, &mut builder)?;
        if !refused.is_empty() {
            builder.gaps.push(Gap::Refused(BTreeSet::from_iter(refused).into_iter().collect()));
        }
        if !unknown.is_empty() {
            builder.gaps.push(Gap::UnknownFiles(unknown.into_iter().collect()));
        }
        let timeline = builder.finish(self.within)?;
        let is_empty = timeline.ports.is_empty() && timeline.job.is_empty();
        ensure!(
            !(timeline.lacks_input() && is_empty && self.used == 0),
            "none of the inputs could be used"
        );
        Ok((timeline, pasted))
    }
}

fn is_named_as_input(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or_default().to_lowercase();
    // Copies are compressed and numbered, and clush's --rcopy adds the node's name.
    file.split('.').skip(1).any(|part| OF_INPUTS.contains(&part.trim_end_matches(char::is_numeric)))
}

/// `why history.db*` also names SQLite's side files.
fn is_beside_its_history(path: &Path) -> bool {
    let name = path.to_string_lossy();
    let history = name.strip_suffix("-wal").or(name.strip_suffix("-shm"));
    path.is_file() && history.is_some_and(|history| Path::new(history).is_file())
}

/// SQLite's side files, and most of a `show techsupport`, are not worth a word.
fn is_of_interest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_side_file = name.ends_with("-wal") || name.ends_with("-shm") || name.starts_with("._");
    !is_side_file && !sonic::is_other_part_of_dump(path)
}
