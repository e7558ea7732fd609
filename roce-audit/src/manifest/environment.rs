//! The variables that a workload's ranks will have, as far as its manifest shows them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::pods::PodTemplate;
use super::{items, nic_setup};
use crate::script::shell::{SeenBy, Shell, ShellCommand, is_known};

const LAUNCHERS: [&str; 3] = ["mpirun", "mpiexec", "mpiexec.hydra"];
/// These start ranks with the variables that they have. Any other program may be a wrapper.
const TRAINERS: [&str; 6] = ["python", "python3", "torchrun", "deepspeed", "accelerate", "vllm"];
/// Libraries or a login read more variables from these.
const FILES: [(&str, &str); 5] = [
    ("nccl.conf", "nccl.conf"),
    ("NCCL_CONF_FILE", "NCCL_CONF_FILE"),
    ("/etc/environment", "/etc/environment"),
    (".ssh/environment", "sshd's environment"),
    (".bashrc", ".bashrc"),
];

#[derive(Default)]
pub struct Environment {
    /// `None` for a value that is out of sight, or not the same for all that runs.
    pub variables: BTreeMap<String, Option<String>>,
    /// What may set more.
    pub unread: Option<&'static str>,
    /// Open MPI starts the ranks, which get of its variables only those that `-x` names.
    pub needs_passing_on: bool,
    /// Those that a command has set, and not `env`.
    by_commands: BTreeSet<String>,
}

/// What one container's commands do.
#[derive(Default)]
struct Reading {
    environment: Environment,
    /// The entries of `env` that are still to come. They are the script's first lines.
    declared: usize,
    unexported: BTreeMap<String, String>,
    exports_all: bool,
    /// How many commands start ranks, and whether the latest does.
    starts: usize,
    has_just_started: bool,
    /// The variables that only one of those is given.
    for_one_start: Vec<String>,
    /// The arguments of each run of an MPI launcher.
    launches: Vec<Vec<String>>,
}

impl Environment {
    pub fn of(pod: &PodTemplate<'_>, container: &Value) -> Self {
        let own = Reading::of(container);
        let Some(launcher) = pod.launcher().map(Reading::of) else {
            let mut environment = own.environment;
            own.launches.iter().for_each(|launch| environment.launch(launch, None));
            return environment;
        };
        let mut ranks = Self {
            variables: own.environment.variables,
            unread: file_in(container),
            ..Self::default()
        };
        // From v2beta1 on, ranks are started through sshd, which may pass on none of its own.
        if pod.workload["apiVersion"].as_str().is_some_and(|version| version.contains("/v2")) {
            ranks.variables.values_mut().for_each(|value| *value = None);
        } else if !container["envFrom"].is_null() {
            ranks.unread = Some("envFrom");
        }
        if launcher.launches.is_empty() {
            return Self { unread: Some("the launcher's script"), ..ranks };
        }
        let implementation = &pod.workload["spec"]["mpiImplementation"];
        ranks.needs_passing_on = implementation.is_null() || implementation == "OpenMPI";
        if !ranks.needs_passing_on {
            ranks.variables.extend(launcher.environment.variables.clone());
            ranks.unread = ranks.unread.or(launcher.environment.unread);
        }
        for launch in &launcher.launches {
            ranks.launch(launch, Some(&launcher.environment));
        }
        ranks
    }

    /// Takes what an MPI launcher's arguments set. `launcher` is where it runs, if not here.
    fn launch(&mut self, arguments: &[String], launcher: Option<&Self>) {
        for (at, argument) in arguments.iter().enumerate() {
            match (argument.as_str(), &arguments[at + 1..], launcher) {
                ("-genv" | "-env", [name, value, ..], _) if !name.contains('=') => {
                    self.set(name, known(value));
                }
                ("-x" | "--x", [name, ..], Some(launcher)) if !name.contains('=') => {
                    match launcher.variables.get(name) {
                        None if launcher.unread.is_none() => {}
                        value => self.set(name, value.cloned().flatten()),
                    }
                }
                (word, ..) => match assignment(word) {
                    Some((name, value)) => self.set(name, known(value)),
                    None if !is_known(word) || is_script(word) => {
                        self.unread = Some("the launcher's command");
                    }
                    None => self.doubt_those_in(word),
                },
            }
        }
    }

    /// Which of two values a rank has depends on the order in which things run.
    fn set(&mut self, name: &str, value: Option<String>) {
        let is_first = self.by_commands.insert(name.into());
        let agrees = is_first || self.variables.get(name) == Some(&value);
        self.variables.insert(name.into(), value.filter(|_| agrees));
    }

    /// For text that is not followed, such as a list of assignments.
    fn doubt_those_in(&mut self, text: &str) {
        for (before, _) in text.split_inclusive('=').filter_map(|part| part.split_once('=')) {
            self.set(before.rsplit(|c| !is_in_name(c)).next().unwrap_or(before), None);
        }
    }
}

impl Reading {
    fn of(container: &Value) -> Self {
        let names = items(&container["env"]).filter_map(|variable| variable["name"].as_str());
        let declared = names.filter(|name| name.chars().all(is_in_name)).count();
        let mut reading = Self { declared, ..Self::default() };
        let mut shell = Shell::default();
        shell.read(&nic_setup::script(container), &mut |command| reading.take(command));
        let launches = !reading.launches.is_empty();
        let doubts = [
            (!container["envFrom"].is_null(), "envFrom"),
            (container["command"].is_null() && !launches, "the image's entry point"),
            (shell.unparsed.is_some(), "its command"),
        ];
        let doubt = doubts.into_iter().find_map(|(holds, place)| holds.then_some(place));
        let is_opaque = reading.starts == 0;
        if reading.starts > 1 {
            for name in &reading.for_one_start {
                reading.environment.set(name, None);
            }
        }
        reading.environment.unread = (doubt.or(file_in(container)).or(reading.environment.unread))
            .or(is_opaque.then_some("the program that it runs"));
        reading
    }

    fn take(&mut self, command: &ShellCommand<'_>) {
        let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
        match words[..] {
            [word] if let Some((name, value)) = word.split_once('=') => {
                self.assign(name, value, command);
            }
            ["export", ref names @ ..] => {
                for &name in names {
                    match self.unexported.remove(name) {
                        Some(value) => self.export(name, &value, command),
                        None if !is_known(name) => self.environment.unread = Some("its command"),
                        None => self.environment.doubt_those_in(name),
                    }
                }
            }
            ["unset", ref names @ ..] => {
                names.iter().for_each(|name| self.environment.set(name, None));
            }
            ["set", ref options @ ..] => {
                let is_it = |option: &&str| option.starts_with('-') && option.contains('a');
                self.exports_all |= options.iter().any(is_it) || options.contains(&"allexport");
            }
            ["echo" | "printf", ..] if command.output.is_none() => {}
            _ => self.run(command),
        }
    }

    fn assign(&mut self, name: &str, value: &str, command: &ShellCommand<'_>) {
        if self.declared > 0 {
            self.declared -= 1;
            self.environment.variables.insert(name.into(), known(value));
        } else if command.seen_by == SeenBy::OneCommand {
            self.give_to_latest(name, value, command);
        } else if command.seen_by == SeenBy::All
            || self.exports_all
            || self.environment.variables.contains_key(name)
        {
            self.export(name, value, command);
        } else {
            let value = if command.is_in_branch { "$(...)" } else { value };
            self.unexported.insert(name.into(), value.into());
        }
    }

    fn export(&mut self, name: &str, value: &str, command: &ShellCommand<'_>) {
        self.environment.set(name, known(value).filter(|_| !command.is_in_branch));
    }

    fn give_to_latest(&mut self, name: &str, value: &str, command: &ShellCommand<'_>) {
        if self.has_just_started {
            self.for_one_start.push(name.into());
            self.export(name, value, command);
        } else {
            self.environment.set(name, None);
        }
    }

    fn run(&mut self, command: &ShellCommand<'_>) {
        let runs = |program: &&str| command.arguments_of(program).is_some();
        self.has_just_started = TRAINERS.iter().chain(&LAUNCHERS).any(runs);
        self.starts += usize::from(self.has_just_started);
        if ["source", ".", "eval"].iter().any(runs)
            || command.words.iter().any(|word| is_script(word))
        {
            self.environment.unread = Some("the script that it runs");
        }
        let launch = LAUNCHERS.iter().find_map(|program| command.arguments_of(program));
        self.launches.extend(launch.map(<[String]>::to_vec));
        for word in &command.words[..command.words.len() - launch.map_or(0, <[String]>::len)] {
            match assignment(word) {
                Some((name, value)) if runs(&"env") => self.give_to_latest(name, value, command),
                _ if command.has_inner_script => {}
                _ => self.environment.doubt_those_in(word),
            }
        }
    }
}

fn file_in(container: &Value) -> Option<&'static str> {
    let text = container.to_string();
    FILES.into_iter().find_map(|(sign, file)| text.contains(sign).then_some(file))
}

/// A word that is one assignment, and no list or script.
fn assignment(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    (name.chars().all(is_in_name) && !value.contains([';', ' '])).then_some((name, value))
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Or `rocemark exec`, whose class is that of the policy in the image.
fn is_script(word: &str) -> bool {
    (word.ends_with(".sh") || word.ends_with("rocemark")) && !word.contains([' ', '='])
}

fn known(value: &str) -> Option<String> {
    is_known(value).then(|| value.into())
}
