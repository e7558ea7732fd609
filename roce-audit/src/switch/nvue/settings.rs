//! Flattens NVUE's commands, or its YAML or JSON, into the settings that bear on QoS.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::switch::line::{Line, MAX_LINES, MAX_PORTS, port_range, without_prompt};

/// A tree of a whole file takes many times its size.
const MAX_TREE_BYTES: usize = 2 << 20;
const MAX_LINES_OF_PORT: usize = 512;

/// The settings that bear on QoS, each as one line.
#[derive(Default)]
pub struct NvueSettings {
    /// Those that start with `qos`.
    pub qos: Vec<Line>,
    /// Each switch port's, from `qos` or `link` on.
    pub ports: BTreeMap<String, Vec<Rc<Line>>>,
    /// A bond's members take its settings.
    pub bonds: BTreeMap<String, String>,
    read: usize,
}

impl NvueSettings {
    /// From `nv set` and `nv unset` lines.
    pub fn of_commands(text: &str) -> Result<Self> {
        let mut settings = Self::default();
        for (number, line) in (1..).zip(text.lines()) {
            let words: Vec<&str> = without_prompt(line).split_whitespace().take(256).collect();
            match words.strip_prefix(&["sudo"]).unwrap_or(&words) {
                ["nv", "set", path @ ..] => settings.add(number, path)?,
                ["nv", "unset", path @ ..] => settings.remove(path)?,
                _ => {}
            }
        }
        Ok(settings)
    }

    /// From `startup.yaml`, or what `nv config show` prints as YAML or JSON.
    pub fn of_tree(text: &str) -> Result<Self> {
        ensure!(
            text.len() <= MAX_TREE_BYTES,
            "it is larger than the limit of 2 MiB for NVUE's YAML and JSON: save it with `nv config \
             show -o commands`"
        );
        let tree: Value = serde_saphyr::from_str(text)
            .context("it is not NVUE's YAML (save it with `nv config show -o commands`)")?;
        let mut settings = Self::default();
        let steps = tree.as_array().map_or(std::slice::from_ref(&tree), Vec::as_slice);
        for step in steps {
            settings.flatten(&mut Vec::new(), step.get("set").unwrap_or(step))?;
        }
        Ok(settings)
    }

    fn flatten<'a>(&mut self, path: &mut Vec<&'a str>, value: &'a Value) -> Result<()> {
        let leaf = match value {
            Value::Object(members) if !members.is_empty() => {
                for (key, inner) in members {
                    path.push(key);
                    self.flatten(path, inner)?;
                    path.pop();
                }
                return Ok(());
            }
            Value::String(text) => text.clone(),
            // YAML reads these two words as booleans.
            Value::Bool(true) => "on".into(),
            Value::Bool(false) => "off".into(),
            Value::Number(number) => number.to_string(),
            Value::Object(_) | Value::Array(_) | Value::Null => String::new(),
        };
        self.add(0, &[&path[..], &[&leaf]].concat())
    }

    fn count(&mut self) -> Result<()> {
        self.read += 1;
        ensure!(
            self.read <= MAX_LINES && self.ports.len() <= MAX_PORTS,
            "it has more than the limit of {MAX_LINES} QoS and port settings or {MAX_PORTS} ports: \
             give one switch's file"
        );
        Ok(())
    }

    fn add(&mut self, number: usize, path: &[&str]) -> Result<()> {
        match path {
            ["qos", ..] => self.qos.push(Line::new(number, &path.join(" "))?),
            // Settings for all ports, and no port of that name.
            ["interface", "global", ..] => {}
            ["interface", bond, "bond", "member", members, ..] => {
                for member in port_range(members)? {
                    self.ports.entry(member.clone()).or_default();
                    self.bonds.insert(member, bond.to_string());
                }
            }
            ["interface", names, rest @ ..] => {
                let line = Rc::new(Line::new(number, &rest.join(" "))?);
                let is_read = line.starts("qos") || line.starts("link state");
                for name in port_range(names)? {
                    if name.starts_with("swp") || is_read {
                        let lines = self.ports.entry(name).or_default();
                        lines.extend(is_read.then(|| line.clone()));
                        ensure!(
                            lines.len() <= MAX_LINES_OF_PORT,
                            "a port has more than the limit of {MAX_LINES_OF_PORT} QoS settings"
                        );
                    }
                }
            }
            _ => return Ok(()),
        }
        self.count()
    }

    fn remove(&mut self, path: &[&str]) -> Result<()> {
        match path {
            ["qos", ..] => self.qos.retain(|line| !line.starts(&path.join(" "))),
            ["interface", names, rest @ ..] => {
                for name in port_range(names)? {
                    let Some(lines) = self.ports.get_mut(&name) else { continue };
                    lines.retain(|line| !rest.is_empty() && !line.starts(&rest.join(" ")));
                }
            }
            _ => return Ok(()),
        }
        self.count()
    }
}
