//! Flattens Junos, in braces or as `set` lines, into the statements of `class-of-service`.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use crate::switch::line::{Line, MAX_LINES, MAX_PORTS, without_prompt};

const SERVICE: &str = "class-of-service";
const MAX_DEPTH: usize = 64;
const MAX_WORDS: usize = 512;
/// What `show configuration class-of-service` prints at the top, without that word around it.
const OF_SERVICE: [&str; 6] = [
    "classifiers",
    "forwarding-classes",
    "congestion-notification-profile",
    "drop-profiles",
    "scheduler-maps",
    "schedulers",
];

/// The statements of a Junos file that bear on QoS, each as one line.
#[derive(Default)]
pub struct Statements {
    /// Without the leading word, and those of applied groups first.
    pub lines: Vec<Line>,
    pub interfaces: BTreeMap<String, JunosInterface>,
    pub unread: Vec<String>,
    /// Whether it applies groups that are not followed.
    pub lacks_groups: bool,
}

/// Whether an interface is in use, and its bundle.
#[derive(Default)]
pub struct JunosInterface {
    pub is_disabled: bool,
    pub bundle: Option<String>,
}

#[derive(Default)]
struct Flattener {
    statements: Statements,
    /// Each statement, and the group that it is in.
    lines: Vec<(Option<String>, Line)>,
    applied: Vec<String>,
    groups: HashSet<String>,
    is_inside_service: bool,
    removals: usize,
    has_filter: bool,
}

pub fn parse(text: &str) -> Result<Statements> {
    let mut reader = Flattener { is_inside_service: !has_service(text), ..Flattener::default() };
    let mut braces = Braces::default();
    for (number, line) in (1..).zip(text.lines()) {
        let line = without_prompt(line).trim();
        // "{master:0}" and "[edit]" come with the prompt.
        if line.starts_with('#') || line.starts_with("{master") || line.starts_with("[edit") {
            continue;
        }
        let words = braces.words(line);
        ensure!(words.len() <= 64 * MAX_WORDS, "line {number} is longer than the limit: split it");
        match words.split_first() {
            Some((&"set", path)) if braces.is_at_top() => reader.add(number, path)?,
            Some((&("delete" | "deactivate"), path)) if braces.is_at_top() => {
                reader.remove(path)?;
            }
            _ => braces.feed(&words, |path| reader.add(number, path))?,
        }
    }
    ensure!(braces.is_at_top(), "a brace is left open: the file was cut short, so save it again");
    Ok(reader.finish())
}

fn has_service(text: &str) -> bool {
    text.lines().any(|line| without_prompt(line).contains(SERVICE))
}

/// The path to the statement that is being read.
#[derive(Default)]
struct Braces<'a> {
    path: Vec<&'a str>,
    /// Where each open block's statements start in `path`.
    starts: Vec<usize>,
    is_in_comment: bool,
}

impl<'a> Braces<'a> {
    fn is_at_top(&self) -> bool {
        self.starts.is_empty()
    }

    /// Words, braces and semicolons, without comments. A quoted string is one word.
    fn words(&mut self, mut rest: &'a str) -> Vec<&'a str> {
        let mut words = Vec::new();
        while !rest.is_empty() && words.len() <= 64 * MAX_WORDS {
            let end = if self.is_in_comment || rest.starts_with("/*") {
                let end = rest.find("*/");
                self.is_in_comment = end.is_none();
                end.map_or(rest.len(), |end| end + 2)
            } else if rest.starts_with('#') {
                rest.len()
            } else if let Some(inside) = rest.strip_prefix('"') {
                let mut is_escaped = false;
                let closes = |c: char| {
                    let is_end = c == '"' && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                    is_end
                };
                let end = inside.find(closes).unwrap_or(inside.len());
                words.push(&rest[..=end]);
                (end + 2).min(rest.len())
            } else {
                let end = rest.find([' ', '\t', '{', '}', ';']).unwrap_or(rest.len()).max(1);
                words.push(&rest[..end]);
                end
            };
            rest = rest[end..].trim_start();
        }
        words
    }

    fn feed(
        &mut self,
        words: &[&'a str],
        mut add: impl FnMut(&[&str]) -> Result<()>,
    ) -> Result<()> {
        for &word in words {
            match word {
                "{" => self.starts.push(self.path.len()),
                "}" | ";" => {
                    if word == "}" {
                        self.starts.pop();
                    } else if !self.path.contains(&"inactive:") {
                        add(&self.path)?;
                    }
                    self.path.truncate(self.starts.last().copied().unwrap_or(0));
                }
                "protect:" | "replace:" => {}
                _ => self.path.push(word),
            }
            ensure!(
                self.starts.len() <= MAX_DEPTH && self.path.len() <= 64 * MAX_WORDS,
                "it nests deeper than the limit of {MAX_DEPTH} braces"
            );
        }
        // Only a title or a command ends a line at the top without a brace or a semicolon.
        if self.is_at_top() {
            self.path.clear();
        }
        Ok(())
    }
}

impl Flattener {
    /// The group that a path is in, and the rest of it if that is of `class-of-service`.
    fn of_service<'a>(&self, path: &'a [&'a str]) -> Option<(Option<&'a str>, &'a [&'a str])> {
        match path {
            [SERVICE, rest @ ..] => Some((None, rest)),
            ["groups", group, SERVICE, rest @ ..] => Some((Some(group), rest)),
            [first, ..] if self.is_inside_service => {
                let is_known =
                    OF_SERVICE.contains(first) || ["interfaces", "shared-buffer"].contains(first);
                is_known.then_some((None, path))
            }
            _ => None,
        }
    }

    fn add(&mut self, number: usize, path: &[&str]) -> Result<()> {
        let path: Vec<&str> = path.iter().map(|word| word.trim_matches(['"', '<', '>'])).collect();
        if let ["groups", group, ..] = path[..] {
            self.groups.insert(group.into());
        }
        match (self.of_service(&path), &path[..]) {
            (_, ["apply-groups", names @ ..] | [SERVICE, "apply-groups", names @ ..]) => {
                let names = names.iter().filter(|name| !["[", "]"].contains(name));
                self.applied.extend(names.map(|name| name.to_string()));
            }
            (Some((group, rest)), _) => {
                self.lines.push((group.map(String::from), Line::new(number, &rest.join(" "))?));
            }
            (None, ["firewall", .., "then", "forwarding-class", _]) => self.has_filter = true,
            (None, ["interfaces", name, rest @ ..]) if is_physical(name) => {
                let interface = self.statements.interfaces.entry(name.to_string()).or_default();
                match rest {
                    ["disable"] | ["number-of-sub-ports", _] => interface.is_disabled = true,
                    [_, "802.3ad", bundle] if bundle.starts_with("ae") => {
                        interface.bundle = Some(bundle.to_string());
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        ensure!(
            self.lines.len() + self.applied.len() + self.groups.len() <= MAX_LINES
                && self.statements.interfaces.len() <= MAX_PORTS,
            "it has more than the limit of {MAX_LINES} QoS statements or {MAX_PORTS} ports: give \
             one switch's file"
        );
        Ok(())
    }

    fn remove(&mut self, path: &[&str]) -> Result<()> {
        self.removals += 1;
        ensure!(self.removals <= MAX_PORTS, "it has more than the limit of {MAX_PORTS} removals");
        if let ["apply-groups", names @ ..] = path {
            self.applied.retain(|name| !names.is_empty() && !names.contains(&name.as_str()));
        }
        let Some((group, rest)) = self.of_service(path) else { return Ok(()) };
        let is_below = |line: &Line| {
            let mut words = line.text.split(' ');
            rest.iter().all(|word| words.next() == Some(word))
        };
        self.lines.retain(|(own, line)| own.as_deref() != group || !is_below(line));
        Ok(())
    }

    /// The group that is named first wins, and what is in no group wins over all.
    fn finish(mut self) -> Statements {
        let rank = |group: &Option<String>| match group {
            Some(group) => self.applied.iter().position(|name| name == group).map(|at| at + 1),
            None => Some(0),
        };
        self.lines.retain(|(group, _)| rank(group).is_some());
        self.lines.sort_by_cached_key(|(group, _)| std::cmp::Reverse(rank(group)));
        let lines = self.lines.into_iter().map(|(_, line)| line);
        self.statements.lines = lines.collect();

        let missing = self.applied.iter().find(|name| !self.groups.contains(*name));
        let inner = self.statements.lines.iter().find(|line| line.text.contains("apply-groups"));
        let reasons = [
            missing.map(|name| format!("the applied group {name} is not in the file")),
            inner.map(|line| format!("{} is not followed", line.quoted())),
        ];
        self.statements.lacks_groups = reasons.iter().any(Option::is_some);
        let advise =
            |why| format!("{why}: save it with `show configuration | display inheritance`");
        self.statements.unread = reasons.into_iter().flatten().map(advise).collect();
        if self.has_filter {
            self.statements
                .unread
                .push("a firewall filter sets a forwarding class, and is not followed".into());
        }
        self.statements
    }
}

pub fn is_physical(name: &str) -> bool {
    ["et-", "xe-", "ge-"].iter().any(|kind| name.starts_with(kind))
}
