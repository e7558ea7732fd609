//! Configurations in the style of IOS: a head such as `interface Ethernet1`, and its commands.
//!
//! Pasted text often has lost its indentation, so heads are known by their words.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use roce_model::text::natural;

use super::chain::{Lookup, PORT, SwitchPorts};
use super::line::{Line, Lines, MAX_LINES, MAX_PORTS, port_range, without_prompt};

const MAX_LINES_OF_PORT: usize = 512;
const PFC_MODE: &str = "priority-flow-control mode";
/// A port's commands that say whether it is used, and whose settings it takes.
const BESIDE_QOS: [&str; 4] =
    ["shutdown", "channel-group", "switchport access vlan", "switchport mode"];

/// The commands that mend [`Stanzas::pfc_mode`].
pub fn turn_pfc_on() -> String {
    format!("interface {PORT}; {PFC_MODE} on")
}

/// The words by which a dialect's lines are sorted.
pub struct Grammar {
    /// Commands that stand alone, wherever they are.
    pub globals: &'static [&'static str],
    /// Those that open a stanza, apart from `interface`.
    pub heads: &'static [&'static str],
    /// Those that open a block inside a stanza.
    pub blocks: &'static [&'static str],
    /// A port's commands that bear on QoS.
    pub of_port: &'static [&'static str],
}

/// The commands under a head, each with the head of the block that it is in.
#[derive(Default)]
pub struct Stanza {
    name: String,
    lines: Vec<(Option<Rc<Line>>, Rc<Line>)>,
    /// An input policy of one of its subinterfaces.
    pub of_subinterface: Option<Rc<Line>>,
}

impl Stanza {
    fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn lines(&self) -> Lines<'_> {
        Lines(self.lines.iter().map(|(_, line)| &**line).collect())
    }

    /// The commands in the blocks whose heads are picked.
    pub fn block(&self, is_picked: impl Fn(&Line) -> bool) -> Lines<'_> {
        let inside = self.lines.iter().filter(|(head, _)| head.as_deref().is_some_and(&is_picked));
        Lines(inside.map(|(_, line)| &**line).collect())
    }
}

/// A whole configuration, sorted into global commands, interfaces and other named stanzas.
#[derive(Default)]
pub struct Stanzas {
    globals: Vec<Line>,
    /// By head, in lower case.
    named: HashMap<String, Stanza>,
    /// By name, in lower case.
    interfaces: HashMap<String, Stanza>,
    kept: usize,
}

/// The stanza that is being read.
struct OpenStanza {
    /// Keys of `interfaces`, or else one of `named`.
    keys: Vec<String>,
    /// The ports and bundles whose subinterfaces it is about.
    parents: Vec<String>,
    is_interface: bool,
    indent: usize,
    /// Whether its first command was indented, so that the indentation also shows its end.
    is_indented: Option<bool>,
    block: Option<Rc<Line>>,
}

impl Stanzas {
    pub fn parse(text: &str, grammar: &Grammar) -> Result<Self> {
        let mut stanzas = Self::default();
        let mut open: Option<OpenStanza> = None;
        for (number, whole) in (1..).zip(text.lines()) {
            let typed = without_prompt(whole);
            let command = typed.trim();
            if command.is_empty() || command.starts_with(['!', '#']) {
                continue;
            }
            let indent = typed.len() - typed.trim_start().len();
            // Keys and banners are long, and no command that is read here is.
            let line = Line::new(number, &command[..command.floor_char_boundary(4096)])?;
            let is = |patterns: &[&str]| patterns.iter().any(|pattern| line.starts(pattern));

            open.take_if(|open| open.is_indented == Some(true) && indent <= open.indent);
            if is(grammar.globals) {
                stanzas.count()?;
                stanzas.globals.push(line);
            } else if is(&["interface _", "int _", "default interface _"]) || is(grammar.heads) {
                open = stanzas.open(&line, indent)?;
            } else if is(&["exit", "end"]) {
                open.take_if(|open| open.block.take().is_none());
            } else if let Some(open) = &mut open {
                open.is_indented.get_or_insert(indent > open.indent);
                let opens_block = is(grammar.blocks);
                let is_read = is(grammar.of_port) || is(&BESIDE_QOS);
                let line = Rc::new(line);
                if opens_block {
                    open.block = Some(line.clone());
                }
                if is_read || !open.is_interface {
                    stanzas.add(open, &line)?;
                }
            } else if is(grammar.of_port) {
                // Outside any stanza, it is for the whole switch.
                stanzas.count()?;
                stanzas.globals.push(line);
            }
        }
        Ok(stanzas)
    }

    fn count(&mut self) -> Result<()> {
        self.kept += 1;
        ensure!(
            self.kept <= MAX_LINES,
            "it has more than the limit of {MAX_LINES} lines of QoS maps and policies: give one \
             switch's file"
        );
        Ok(())
    }

    fn open(&mut self, head: &Line, indent: usize) -> Result<Option<OpenStanza>> {
        let ports = ["interface range ..", "interface ..", "int ..", "default interface .."];
        let ports = ports.into_iter().find_map(|pattern| head.take(pattern));
        let is_interface = ports.is_some();
        let mut names = match ports {
            Some([ports]) => port_range(ports)?,
            None => vec![head.text.clone()],
        };
        let is_link = |name: &str| !name.contains('.') && (is_physical(name) || is_bundle(name));
        let parents = names.iter().filter_map(|name| Some(name.split_once('.')?.0));
        let parents = parents.filter(|name| is_interface && is_link(name)).map(key_of).collect();
        names.retain(|name| !is_interface || is_link(name));
        if !is_interface {
            self.count()?;
        }
        let stanzas = if is_interface { &mut self.interfaces } else { &mut self.named };
        let mut keys = Vec::new();
        for name in names {
            let key = if is_interface { key_of(&name) } else { name.to_lowercase() };
            if head.starts("default") {
                stanzas.insert(key, Stanza::new(name));
            } else if head.is_negated {
                stanzas.remove(&key);
            } else {
                stanzas.entry(key.clone()).or_insert(Stanza::new(name));
                keys.push(key);
            }
        }
        ensure!(
            self.interfaces.len() <= MAX_PORTS,
            "it has more than the limit of {MAX_PORTS} ports: give one switch's file"
        );
        Ok(Some(OpenStanza { keys, parents, is_interface, indent, is_indented: None, block: None }))
    }

    fn add(&mut self, open: &OpenStanza, line: &Rc<Line>) -> Result<()> {
        if !open.is_interface {
            self.count()?;
        }
        let stanzas = if open.is_interface { &mut self.interfaces } else { &mut self.named };
        if line.starts("service-policy") && line.has("input") && !line.is_negated {
            for key in &open.parents {
                if let Some(parent) = stanzas.get_mut(key) {
                    parent.of_subinterface = Some(line.clone());
                }
            }
        }
        for key in &open.keys {
            let Some(stanza) = stanzas.get_mut(key) else { continue };
            stanza.lines.push((open.block.clone(), line.clone()));
            ensure!(
                !open.is_interface || stanza.lines.len() <= MAX_LINES_OF_PORT,
                "{key} has more than the limit of {MAX_LINES_OF_PORT} QoS commands: give one \
                 switch's file"
            );
        }
        Ok(())
    }

    pub fn globals(&self) -> Lines<'_> {
        Lines(self.globals.iter().collect())
    }

    /// Any command under a head that starts so.
    pub fn anywhere(&self, pattern: &str) -> Option<&Line> {
        let lines = self.named.values().filter_map(|stanza| stanza.lines().set(pattern));
        lines.min_by_key(|line| line.number)
    }

    /// The heads that start so, in lower case.
    pub fn heads(&self, start: &str) -> impl Iterator<Item = &str> {
        self.named.keys().map(String::as_str).filter(move |head| head.starts_with(start))
    }

    pub fn named(&self, head: &str) -> Option<&Stanza> {
        self.named.get(&head.to_lowercase())
    }

    /// The stanzas that hold for a port: its bundle's, and then its own.
    pub fn of_port(&self, port: &str) -> Vec<&Stanza> {
        let own = self.interfaces.get(&key_of(port));
        let group = own.and_then(|own| own.lines().word("channel-group _"));
        let bundle = group.and_then(|(number, _)| {
            let named = |kind: &&str| self.interfaces.get(&format!("{kind}{number}"));
            BUNDLES.iter().find_map(named)
        });
        let inherited = own.and_then(|own| own.lines().word("inherit port-profile _"));
        let profile = inherited.and_then(|(name, _)| {
            self.named(&format!("port-profile type ethernet {name}"))
                .or(self.named(&format!("port-profile {name}")))
        });
        [profile, bundle, own].into_iter().flatten().collect()
    }

    /// A port's commands, after those of the stanza `base` that it overrides.
    pub fn lines_of_port(&self, port: &str, base: Option<&str>) -> Lines<'_> {
        let stanzas = base.and_then(|head| self.named(head)).into_iter().chain(self.of_port(port));
        Lines(stanzas.flat_map(|stanza| stanza.lines().0).collect())
    }

    /// The port's `priority-flow-control mode` line on NX-OS and OS10. It must have one of `modes`.
    pub fn pfc_mode(&self, port: &str, modes: &[&str]) -> Result<&Line, Lookup<()>> {
        let broken = match self.lines_of_port(port, None).set(PFC_MODE) {
            Some(line) if modes.iter().any(|mode| line.has(mode)) => return Ok(line),
            Some(line) => Lookup::broken(line),
            None => Lookup::broken(format!("the port has no `{PFC_MODE} on`")),
        };
        Err(broken.fix_with(turn_pfc_on()))
    }

    pub fn ports(&self) -> SwitchPorts<'_> {
        let mut names: Vec<&str> =
            self.interfaces.values().map(|port| port.name.as_str()).collect();
        names.retain(|name| is_physical(name));
        names.sort_by_key(|name| natural(name));
        let mut ports = SwitchPorts::default();
        for name in names {
            let lines = self.lines_of_port(name, None);
            let is_qos = |line: &&Line| !BESIDE_QOS.iter().any(|pattern| line.starts(pattern));
            if lines.set("shutdown").is_some() {
                continue;
            }
            let list =
                if lines.0.iter().any(is_qos) { &mut ports.configured } else { &mut ports.bare };
            list.push(name);
        }
        ports
    }
}

const BUNDLES: [&str; 2] = ["port-channel", "portchannel"];

/// "Ethernet1", "Eth1/1", "Et3" or "e1/1", but not a subinterface.
fn is_physical(name: &str) -> bool {
    let kind = name.split(|c: char| c.is_ascii_digit()).next().unwrap_or(name);
    !kind.is_empty() && "ethernet".starts_with(&kind.to_lowercase()) && !name.contains('.')
}

/// "Et1/1" and "Ethernet1/1" are one port.
fn key_of(name: &str) -> String {
    if is_physical(name) {
        name.trim_start_matches(char::is_alphabetic).into()
    } else {
        name.to_lowercase()
    }
}

fn is_bundle(name: &str) -> bool {
    BUNDLES.iter().any(|kind| name.to_lowercase().starts_with(kind))
}
